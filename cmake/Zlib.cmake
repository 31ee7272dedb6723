# Defines levin::zlib. Systems have the library also where its development files are not installed.
if(NOT TARGET levin::zlib)
  find_library(LEVIN_ZLIB_LIBRARY NAMES z libz.so.1 DOC "zlib's library" REQUIRED)
  add_library(levin::zlib UNKNOWN IMPORTED GLOBAL)
  set_target_properties(levin::zlib PROPERTIES IMPORTED_LOCATION "${LEVIN_ZLIB_LIBRARY}")
endif()
