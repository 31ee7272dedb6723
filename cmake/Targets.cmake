# Settings shared by Levin's own targets. None of them reaches a project that uses Levin.

function(levin_set_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor
    # GCC rejects designated initialisers that are out of order; Clang only warns.
    $<$<CXX_COMPILER_ID:Clang>:-Werror=reorder-init-list>
    $<$<BOOL:${LEVIN_WERROR}>:-Werror>)
endfunction()

function(levin_set_defaults target)
  levin_set_warnings(${target})
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:levin_headers>)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON UNITY_BUILD_BATCH_SIZE 24)
  # Without a time stamp, ccache can reuse a precompiled header.
  target_compile_options(${target} PRIVATE
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

# Defines `target`, whose one product is a precompiled header that other targets reuse.
function(levin_add_pch target)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${target}.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL "${source}")
  levin_set_defaults(${target})
  target_precompile_headers(${target} PRIVATE "${PROJECT_SOURCE_DIR}/cmake/precompiled.h" ${ARGN})
endfunction()

# Defines a program that uses the library and is built only on request.
function(levin_add_program target)
  add_executable(${target} EXCLUDE_FROM_ALL ${ARGN})
  levin_set_defaults(${target})
  levin_reuse_pch(${target} levin_pch)
  target_link_libraries(${target} PRIVATE levin::levin)
endfunction()

function(levin_reuse_pch target pch)
  target_precompile_headers(${target} REUSE_FROM ${pch})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    # A precompiled header serves only code compiled as it was: -fPIC, not -fPIE.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
endfunction()
