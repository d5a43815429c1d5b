# The fuzzer links only the folders that read files, so `make fuzz` builds no others.
add_library(tencast_fuzz_target OBJECT Fuzzer.cpp Mutator.cpp)
target_link_libraries(tencast_fuzz_target PUBLIC tencast_common tencast_onnx_proto)
add_dependencies(tencast_fuzz_target tencast_dialects)
# An ordinary build has the target above too, so that clang-tidy knows how to read it.
if(TENCAST_FUZZ)
  add_executable(tencast-fuzz)
  target_link_libraries(tencast-fuzz PRIVATE tencast_fuzz_target tencast_import tencast_import_onnx
    tencast_import_tflite tencast_interpreter tencast_graph tencast_options tencast_expr
    tencast_support tencast_runtime)
  target_link_options(tencast-fuzz PRIVATE -fsanitize=fuzzer)
  set_target_properties(tencast-fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
