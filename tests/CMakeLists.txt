FetchContent_Declare(Catch2 SYSTEM EXCLUDE_FROM_ALL
  GIT_REPOSITORY https://github.com/catchorg/Catch2.git GIT_TAG v3.11.0 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS 3)
FetchContent_MakeAvailable(Catch2)

function(levin_set_test_defaults target)
  target_link_libraries(${target} PRIVATE Catch2::Catch2)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_compile_definitions(${target} PRIVATE LEVIN_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests"
                                               LEVIN_TEST_PROGRAMS_DIR="${PROJECT_BINARY_DIR}/tests")
  # Tests spend their time in LibTorch, so optimising them only lengthens the build.
  target_compile_options(${target} PRIVATE -O0)
endfunction()

levin_add_pch(levin_test_pch
  <catch2/catch_test_macros.hpp> <catch2/catch_approx.hpp> <catch2/generators/catch_generators.hpp>
  <catch2/matchers/catch_matchers_exception.hpp> <catch2/matchers/catch_matchers_string.hpp>
  <catch2/matchers/catch_matchers_floating_point.hpp>)
levin_set_test_defaults(levin_test_pch)

function(levin_add_test_target target)
  levin_set_defaults(${target})
  levin_set_test_defaults(${target})
  levin_reuse_pch(${target} levin_test_pch)
  target_link_libraries(${target} PRIVATE levin::levin)
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS support/*.cpp)
add_library(levin_test_support STATIC EXCLUDE_FROM_ALL ${sources})
levin_add_test_target(levin_test_support)

add_custom_target(tests)

# A folder's *_test.cpp files make the program FOLDER_tests. Each folder below its programs/ makes
# a program of that name, for tests that need processes of their own.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *)
foreach(folder IN LISTS folders)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${folder}_tests EXCLUDE_FROM_ALL ${sources})
  levin_add_test_target(${folder}_tests)
  target_link_libraries(${folder}_tests PRIVATE levin_test_support Catch2::Catch2WithMain)
  add_dependencies(tests ${folder}_tests)

  # One CTest entry per file: starting a LibTorch program costs more than most test cases.
  # Hidden cases are left out: they are the parts that a test runs in processes of their own,
  # and the slow ones. A *_slow_test.cpp has no others.
  list(FILTER sources EXCLUDE REGEX "_slow_test\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM stem)
    add_test(NAME ${folder}/${stem} COMMAND ${folder}_tests --filenames-as-tags "[#${stem}]~[.]")
    # Tests run side by side, and OpenMP threads that spin would starve each other.
    set_tests_properties(${folder}/${stem} PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_NUM_THREADS=1)
  endforeach()

  file(GLOB programs CONFIGURE_DEPENDS ${folder}/programs/*)
  foreach(program IN LISTS programs)
    cmake_path(GET program FILENAME name)
    file(GLOB sources CONFIGURE_DEPENDS ${program}/*.cpp)
    add_executable(${name} EXCLUDE_FROM_ALL ${sources})
    levin_add_test_target(${name})
    target_link_libraries(${name} PRIVATE levin_test_support)
    add_dependencies(${folder}_tests ${name})
  endforeach()
endforeach()

target_link_libraries(replay_tests PRIVATE fashion_mnist_reader)
add_dependencies(reliability_tests ddp_job)
add_dependencies(sharding_tests resumable_fit)
add_dependencies(trainer_tests ddp_suite)
foreach(target IN ITEMS loggers_tests plugins_tests)
  target_include_directories(${target} SYSTEM PRIVATE "${LEVIN_ZLIB_INCLUDE_DIR}")
endforeach()

include(docs/snippets.cmake)
include(fuzz/fuzzer.cmake)

# `./run package-check` builds these against an installed Levin. They are named here for clang-tidy.
add_library(package_sources OBJECT EXCLUDE_FROM_ALL
  package/host.cpp package/imported.cpp package/plugin.cpp package/wheel/main.cpp
  "${PROJECT_SOURCE_DIR}/starter/main.cpp")
levin_add_test_target(package_sources)
set_target_properties(package_sources PROPERTIES UNITY_BUILD OFF)
