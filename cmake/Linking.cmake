# How levin::levin, and whatever links it, is linked.

# The libraries of PyTorch's wheel export their own copies of libstdc++'s functions, and its
# std::filesystem::remove_all crashes. The first library to be loaded wins, so libstdc++ must come first.
# An option precedes all libraries, whatever their order, and the compiler does not move what is behind LINKER:.
if("stdc++" IN_LIST CMAKE_CXX_IMPLICIT_LINK_LIBRARIES)
  target_link_options(levin PUBLIC "LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state")
endif()

# libtorch.so holds no code, so --as-needed drops it. Inductor's packages ask for it, and a program's search
# path does not serve what it loads later. This target of LibTorch's keeps it.
target_link_libraries(levin PUBLIC torch_library)

# LibTorch keeps pointers to Levin's allocator and kernels, and a rank's threads last as long as its
# process. So dlclose must leave the file that holds Levin's code in memory.
if(BUILD_SHARED_LIBS)
  target_link_options(levin PRIVATE "LINKER:-z,nodelete")
  # Only programs' sources are kept working between minor versions, not their binaries.
  set_target_properties(levin PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  # A program's own search path does not serve the libraries that only Levin needs.
  if(NOT DEFINED CMAKE_INSTALL_RPATH)
    set_target_properties(levin PROPERTIES INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
else()
  target_link_options(levin INTERFACE "LINKER:-z,nodelete")
endif()
