# These tests as a user's project, to run them against any installed Levin, a release included.
# Levin's own build compiles them without this file.
cmake_minimum_required(VERSION 3.25)
project(Released LANGUAGES CXX)

find_package(Levin 0.1 REQUIRED)
find_package(Catch2 3 REQUIRED)

add_executable(released_checkpoints programs/released_checkpoints/main.cpp)
target_link_libraries(released_checkpoints PRIVATE levin::levin)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(released_tests ${sources})
add_dependencies(released_tests released_checkpoints)
target_link_libraries(released_tests PRIVATE levin::precompiled Catch2::Catch2WithMain)
target_compile_definitions(released_tests PRIVATE LEVIN_TESTS_DIR="${PROJECT_SOURCE_DIR}/.."
                                                  LEVIN_TEST_PROGRAMS_DIR="${PROJECT_BINARY_DIR}")
