# The Fashion-MNIST reader needs zlib's own header. Without that, its sources are fetched and
# built here, because zlib's own CMake project would add itself to Levin's installation.
find_package(ZLIB QUIET)
if(NOT TARGET ZLIB::ZLIB)
  enable_language(C)
  FetchContent_Declare(zlib SOURCE_SUBDIR unused
    GIT_REPOSITORY https://github.com/madler/zlib.git GIT_TAG v1.3.1 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(zlib)
  file(GLOB sources "${zlib_SOURCE_DIR}/*.c")
  add_library(fetched_zlib STATIC EXCLUDE_FROM_ALL ${sources})
  set_target_properties(fetched_zlib PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
  target_compile_definitions(fetched_zlib PRIVATE HAVE_UNISTD_H)
  target_include_directories(fetched_zlib SYSTEM PUBLIC "${zlib_SOURCE_DIR}")
  add_library(ZLIB::ZLIB ALIAS fetched_zlib)
endif()

add_library(fashion_mnist_reader STATIC EXCLUDE_FROM_ALL fashion_mnist/fashion_mnist.cpp)
levin_set_defaults(fashion_mnist_reader)
levin_reuse_pch(fashion_mnist_reader levin_pch)
target_include_directories(fashion_mnist_reader PUBLIC fashion_mnist)
target_link_libraries(fashion_mnist_reader PRIVATE ZLIB::ZLIB)

# Each folder with a main.cpp is a program: target example_NAME, file examples/NAME.
file(GLOB mains CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */main.cpp)
add_custom_target(examples)
foreach(main IN LISTS mains)
  cmake_path(GET main PARENT_PATH name)
  levin_add_program(example_${name} ${main})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  add_dependencies(examples example_${name})
endforeach()

foreach(name IN ITEMS fashion_mnist finetune gan)
  target_link_libraries(example_${name} PRIVATE fashion_mnist_reader)
endforeach()
