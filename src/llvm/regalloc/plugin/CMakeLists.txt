# The plugin for clang, llc and lld. It links no LLVM: it uses that of the program that loads it.
add_library(tencast_advisor MODULE Plugin.cpp Recorder.cpp $<TARGET_OBJECTS:tencast_llvm_regalloc>)
target_link_libraries(tencast_advisor PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(tencast_advisor PRIVATE ../../.. ${PROJECT_SOURCE_DIR}/runtime)
target_include_directories(tencast_advisor SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

add_library(tencast_plugin MODULE Loader.c)
target_link_libraries(tencast_plugin PRIVATE ${CMAKE_DL_LIBS})

foreach(part advisor plugin)
  set_target_properties(tencast_${part} PROPERTIES
    PREFIX "" OUTPUT_NAME tencast-${part} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  install(TARGETS tencast_${part} DESTINATION tencast/lib)
endforeach()
