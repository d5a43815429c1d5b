# Generates the accessors and the verifier of .tflite files, as the target `tencast_tflite_schema`.

find_package(FlatBuffers REQUIRED)

set(tflite_schema ${PROJECT_SOURCE_DIR}/src/import/tflite/Schema.fbs)
set(tflite_directory ${PROJECT_BINARY_DIR}/generated/import/tflite)
add_custom_command(OUTPUT ${tflite_directory}/Schema_generated.h
  COMMAND flatbuffers::flatc --cpp --scoped-enums --no-warnings -o ${tflite_directory}
          ${tflite_schema}
  DEPENDS ${tflite_schema})
add_custom_target(tencast_tflite_generated DEPENDS ${tflite_directory}/Schema_generated.h)

# Reading needs only the library's headers, as long as it uses no locale of the library's.
add_library(tencast_tflite_schema INTERFACE)
target_include_directories(tencast_tflite_schema SYSTEM INTERFACE
  $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(tencast_tflite_schema INTERFACE FLATBUFFERS_LOCALE_INDEPENDENT=0)
add_dependencies(tencast_tflite_schema tencast_tflite_generated)
