# A user's project on an installed Levin, for `./run package-check`: the starter, the tests of
# extensions, and a plugin with its host. They share the starter's precompiled header.
cmake_minimum_required(VERSION 3.25)
project(Package LANGUAGES CXX)

# A precompiled header serves only code that is compiled as it was, and a plugin needs this flag.
add_compile_options(-fPIC)

find_package(Levin 0.1 REQUIRED)
find_package(Catch2 3 REQUIRED)
add_subdirectory(../../starter starter)

file(GLOB sources CONFIGURE_DEPENDS ../extensions/*.cpp)
add_executable(extensions_tests ${sources})
target_link_libraries(extensions_tests PRIVATE levin::levin Catch2::Catch2WithMain)
target_precompile_headers(extensions_tests REUSE_FROM train)
set_target_properties(extensions_tests PROPERTIES UNITY_BUILD ON)

add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE levin::levin)
target_precompile_headers(plugin REUSE_FROM train)
set_target_properties(plugin PROPERTIES DEFINE_SYMBOL "")

add_executable(host host.cpp)
target_link_libraries(host PRIVATE ${CMAKE_DL_LIBS})
