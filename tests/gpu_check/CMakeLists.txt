# The programs of `./run gpu-check` and `./run cuda-check` that need CUDA. None of them uses Catch2.
set(tests_dir "${PROJECT_SOURCE_DIR}/tests")

file(GLOB suite CONFIGURE_DEPENDS "${tests_dir}/support/device_suite/*.cpp")
levin_add_program(gpu_check main.cpp ${suite} "${tests_dir}/support/process.cpp" "${tests_dir}/support/temp_dir.cpp")
target_compile_definitions(gpu_check PRIVATE LEVIN_TEST_PROGRAMS_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_include_directories(gpu_check PRIVATE "${tests_dir}")

file(GLOB scenarios CONFIGURE_DEPENDS "${tests_dir}/distributed/programs/ddp_suite/*.cpp")
list(FILTER scenarios EXCLUDE REGEX "/simulated\\.cpp$")
levin_add_program(gpu_ddp_suite ${scenarios} "${tests_dir}/support/models.cpp")
target_include_directories(gpu_ddp_suite PRIVATE "${tests_dir}")

if(nvml IN_LIST levin_features)
  add_library(nvml_stand_in SHARED EXCLUDE_FROM_ALL nvml_stand_in.cpp)
  levin_set_warnings(nvml_stand_in)
  target_compile_features(nvml_stand_in PRIVATE cxx_std_20)
  target_include_directories(nvml_stand_in SYSTEM PRIVATE "${LEVIN_NVML_INCLUDE_DIR}")
  # In a folder of its own, so that gpu_check can never load it in place of the driver's.
  set_target_properties(nvml_stand_in PROPERTIES
    OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY stand_in)
  levin_add_program(nvml_check nvml_check.cpp)
  target_link_libraries(nvml_check PRIVATE nvml_stand_in)
endif()
