# Puts the package for find_package(Tencast) in share/, beside the bin/ that holds the command.
# CMake looks there for each bin/ on the PATH.
include(CMakePackageConfigHelpers)
set(package_folder ${PROJECT_BINARY_DIR}/share/cmake/Tencast)
foreach(file TencastConfig.cmake TencastToolchain.cmake)
  configure_file(cmake/${file} ${package_folder}/${file} COPYONLY)
endforeach()
write_basic_package_version_file(${package_folder}/TencastConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
if(SKBUILD)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/share/cmake DESTINATION ${SKBUILD_DATA_DIR}/share)
else()
  install(DIRECTORY ${PROJECT_BINARY_DIR}/share/cmake DESTINATION tencast/share)
endif()
