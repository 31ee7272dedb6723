# Links one program in each order that a user might, for `./run package-check symbols`.
cmake_minimum_required(VERSION 3.25)
project(Orders LANGUAGES CXX)

if(LEVIN_SOURCE)
  include(FetchContent)
  FetchContent_Declare(Levin SOURCE_DIR "${LEVIN_SOURCE}")
  FetchContent_MakeAvailable(Levin)
else()
  find_package(Levin 0.1 REQUIRED)
endif()

add_library(main OBJECT main.cpp)
target_compile_features(main PRIVATE cxx_std_20)

function(add_order name)
  add_executable(order_${name})
  target_link_libraries(order_${name} PRIVATE main ${ARGN} ${CMAKE_DL_LIBS})
endfunction()

# Some toolchains link with --as-needed, and some without. Inductor's packages need libtorch.so loaded in any case.
add_order(levin_alone -Wl,--no-as-needed levin::levin)
add_order(torch_first -Wl,--no-as-needed torch levin::levin)
add_order(torch_last -Wl,--no-as-needed levin::levin torch)
add_order(with_library torch_library levin::levin)
add_order(as_needed levin::levin)
target_link_options(order_with_library BEFORE PRIVATE LINKER:--as-needed)
target_link_options(order_as_needed BEFORE PRIVATE LINKER:--as-needed)

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(own_library STATIC "${PROJECT_BINARY_DIR}/empty.cpp")
target_link_libraries(own_library PRIVATE levin::levin)
add_order(indirect -Wl,--no-as-needed torch own_library)
