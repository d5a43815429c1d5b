cmake_minimum_required(VERSION 3.25)
include(cmake/Toolchain.cmake)
project(Tencast VERSION 0.1.0 LANGUAGES C CXX)

if(SKBUILD) # pip needs no GoogleTest.
  option(TENCAST_BUILD_TESTS "Build the unit tests" OFF)
endif()
option(TENCAST_BUILD_TESTS "Build the unit tests" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# A file spends most of its time on LLVM's templates, which the files of a batch share.
option(CMAKE_UNITY_BUILD "Compile the files of each folder in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10)
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    -Wno-missing-designated-field-initializers -ffunction-sections -fdata-sections)
add_link_options(-fuse-ld=lld -Wl,--gc-sections)

include(cmake/Fuzz.cmake)
include(cmake/Libzip.cmake)
include(cmake/LLVM.cmake)
include(cmake/Onnx.cmake)
include(cmake/Stage.cmake)
include(cmake/Package.cmake)

add_subdirectory(src)
add_subdirectory(tools)
add_subdirectory(python)
add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
if(TENCAST_BUILD_TESTS)
  add_subdirectory(tests/unit)
  add_subdirectory(tests/planted)
endif()
