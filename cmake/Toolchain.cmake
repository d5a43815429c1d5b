# Defaults that must be set before project(): clang 22, an optimised build, and ccache if present.

if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(TENCAST_CLANG NAMES clang-22 clang)
  find_program(TENCAST_CLANGXX NAMES clang++-22 clang++)
  if(TENCAST_CLANG AND TENCAST_CLANGXX)
    set(CMAKE_C_COMPILER ${TENCAST_CLANG})
    set(CMAKE_CXX_COMPILER ${TENCAST_CLANGXX})
  endif()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
# LLVM's packages are built without assertions, and its headers must agree with them.
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
set(CMAKE_CXX_FLAGS_DEBUG "-g -DNDEBUG" CACHE STRING "")

find_program(TENCAST_CCACHE ccache)
if(TENCAST_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${CMAKE_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${TENCAST_CCACHE})
endif()
