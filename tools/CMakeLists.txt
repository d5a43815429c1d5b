# The commands: thin layers over libtencast.so.
find_package(CLI11 REQUIRED)

add_library(tencast_main OBJECT tencast.cpp Arguments.cpp CommandLine.cpp Commands.cpp
  DebugCommands.cpp Mlgo.cpp OptionFlags.cpp Progress.cpp)
add_library(tencast_opt_main OBJECT tencast-opt.cpp)
target_link_libraries(tencast_main PRIVATE CLI11::CLI11)
foreach(main tencast_main tencast_opt_main)
  target_include_directories(${main} PRIVATE ${PROJECT_SOURCE_DIR}/src)
endforeach()

# tencast_link_commands(SUFFIX LIBRARY FOLDER): the targets tencastSUFFIX and tencast-optSUFFIX, in
# FOLDER/bin, with LLDB's script where they look for it.
function(tencast_link_commands suffix library folder)
  foreach(name tencast tencast-opt)
    string(REPLACE "-" "_" main ${name}_main)
    add_executable(${name}${suffix} $<TARGET_OBJECTS:${main}>)
    target_link_libraries(${name}${suffix} PRIVATE ${library})
    set_target_properties(${name}${suffix} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${folder}/bin INSTALL_RPATH $ORIGIN/../lib)
  endforeach()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tencast_lldb.py
                 ${folder}/share/lldb/tencast_lldb.py COPYONLY)
endfunction()
tencast_link_commands("" tencast_library ${PROJECT_BINARY_DIR})
add_dependencies(tencast tencast_advisor tencast_plugin)

install(TARGETS tencast tencast-opt DESTINATION tencast/bin)
install(FILES tencast_lldb.py DESTINATION tencast/share/lldb)
