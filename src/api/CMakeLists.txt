# libtencast.so: the whole compiler, behind Api.h.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tencast_api OBJECT ${sources})
add_dependencies(tencast_api tencast_dialects)
target_link_libraries(tencast_api PUBLIC tencast_core)
set_source_files_properties(Session.cpp PROPERTIES
  COMPILE_DEFINITIONS TENCAST_VERSION="${PROJECT_VERSION}")
set_source_files_properties(OlderSystems.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# tencast_link_library(TARGET FOLDER [SOURCE...]): a libtencast.so in FOLDER/lib.
function(tencast_link_library target folder)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} INTERFACE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE tencast_api)
  # The build ID keys the JIT's cache. LLVM's archives name libraries, such as Z3, that we never call.
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${exports},--build-id=fast,--as-needed,--no-undefined
    LINKER:--undefined=tencastDebuggerFormat # Only a debugger calls it.
    LINKER:--disable-new-dtags) # Unlike a RUNPATH, an RPATH also serves what libzip needs.
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME tencast LIBRARY_OUTPUT_DIRECTORY ${folder}/lib
    LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN)
endfunction()
tencast_link_library(tencast_library ${PROJECT_BINARY_DIR})

# An installation counts on the system's C and C++ libraries and zlib, and carries whatever else it
# needs, except OpenSSL's libcrypto, which libzip names. A copy of ours, once loaded, would also be
# the one that Python's `ssl` gets. `make wheel` leaves all to auditwheel, which renames its copies.
option(TENCAST_INSTALL_DEPENDENCIES "Install copies of the shared libraries that Tencast needs" ON)
if(TENCAST_INSTALL_DEPENDENCIES)
  set(dependencies RUNTIME_DEPENDENCIES
    PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|gcc_s|stdc..|z|crypto)[.]so")
endif()
install(TARGETS tencast_library ${dependencies} LIBRARY DESTINATION tencast/lib)

# The licences of what the wheel carries, where Debian keeps them.
foreach(package llvm-22-dev libprotobuf-dev libflatbuffers-dev libzstd-dev libcli11-dev libzip-dev
                libbz2-1.0 libssl3)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION tencast/licenses RENAME ${package}
          OPTIONAL)
endforeach()
