# find_package(Tencast) gives the command as Tencast::tencast, and tencast_add_model.
# docs/headers.md describes both.
if(CMAKE_VERSION VERSION_LESS 3.20)
  set(Tencast_FOUND FALSE)
  set(Tencast_NOT_FOUND_MESSAGE "Tencast needs CMake 3.20 or later")
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.20...3.25)

if(NOT TARGET Tencast::tencast)
  get_filename_component(_tencast_tool "${CMAKE_CURRENT_LIST_DIR}/../../../bin/tencast" ABSOLUTE)
  add_executable(Tencast::tencast IMPORTED GLOBAL)
  set_target_properties(Tencast::tencast PROPERTIES IMPORTED_LOCATION "${_tencast_tool}")
  unset(_tencast_tool)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/TencastToolchain.cmake")

# These two read the variables of tencast_add_model.

# Adds the command that compiles the bundle into `folder`, with the code in the file `code`.
function(_tencast_add_command folder code triple cpus)
  set(flags "")
  set(ARG_TARGET "${triple}")
  list(JOIN cpus "," ARG_CPU)
  foreach(keyword NAME DEVICE TARGET CPU API DIM SHAPE CONST ALIAS)
    string(TOLOWER "--${keyword}" flag)
    foreach(value IN LISTS ARG_${keyword})
      list(APPEND flags ${flag} "${value}")
    endforeach()
  endforeach()
  set(outputs ${code} ${headers} ${pool} ${weights} ${ARG_NAME}.json)
  list(TRANSFORM outputs PREPEND "${folder}/")
  # The compiler lists all that it read: external data, constants, profiles, and its own library.
  set(depfile "${folder}/${ARG_NAME}.d")
  add_custom_command(OUTPUT ${outputs}
    COMMAND Tencast::tencast compile ${ARG_FILES} -o "${folder}" ${flags} ${ARG_OPTIONS}
            --depfile "${depfile}"
    DEPENDS "$<TARGET_FILE:Tencast::tencast>" ${ARG_FILES} ${ARG_DEPENDS}
    DEPFILE "${depfile}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${ARG_NAME}" VERBATIM)
endfunction()

# Adds the target for a universal build: a bundle for each architecture, one archive that holds
# them all, and headers that choose among them. Not every archiver takes a universal object.
function(_tencast_add_universal_library)
  file(REAL_PATH "${CMAKE_${language}_COMPILER}" tools)
  cmake_path(GET tools PARENT_PATH tools)
  find_program(TENCAST_LIPO NAMES ${_CMAKE_TOOLCHAIN_PREFIX}lipo llvm-lipo HINTS "${tools}"
    DOC "The program that joins the architectures of a universal bundle" REQUIRED)
  set(archive lib${ARG_NAME}.a)
  list(APPEND ARG_OPTIONS --static)
  set(archives "")
  set(all_weights "")
  foreach(triple IN LISTS triples)
    string(REGEX MATCH "^[^-]+" architecture "${triple}")
    set(cpus ${ARG_CPU})
    if(architecture MATCHES "^x86")
      list(FILTER cpus EXCLUDE REGEX "^(apple-|armv)")
    else()
      list(FILTER cpus INCLUDE REGEX "^(apple-|armv)")
    endif()
    _tencast_add_command("${folder}/${architecture}" ${archive} ${triple} "${cpus}")
    list(APPEND archives "${folder}/${architecture}/${archive}")
    if(weights)
      list(APPEND all_weights "${folder}/${architecture}/${weights}")
    endif()
  endforeach()
  add_custom_command(OUTPUT "${folder}/${archive}" DEPENDS ${archives}
    COMMAND "${TENCAST_LIPO}" -create ${archives} -output "${folder}/${archive}" VERBATIM)
  foreach(header IN LISTS headers)
    file(CONFIGURE OUTPUT "${folder}/${header}" @ONLY CONTENT
      "#ifdef __x86_64__\n#include \"x86_64/@header@\"\n#else\n#include \"arm64/@header@\"\n#endif\n")
  endforeach()

  if(pool)
    add_library(${target} STATIC "${folder}/${archive}" "${folder}/${architecture}/${pool}")
  else()
    add_library(${target} INTERFACE "${folder}/${archive}")
  endif()
  target_link_libraries(${target} INTERFACE "${folder}/${archive}")
  set_target_properties(${target} PROPERTIES TENCAST_WEIGHTS "${all_weights}")
endfunction()

function(tencast_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "EMBED_WEIGHTS;WITH_POOL" "NAME;DEVICE;TARGET;API"
    "MODEL;CPU;DIM;SHAPE;CONST;ALIAS;OPTIONS;DEPENDS")
  set(problem "tencast_add_model(${target})")
  # The keyword MODEL may be left out.
  set(given ${ARG_UNPARSED_ARGUMENTS} ${ARG_MODEL})
  if(NOT given)
    message(FATAL_ERROR "${problem}: give a MODEL")
  endif()
  foreach(model IN LISTS given)
    cmake_path(ABSOLUTE_PATH model NORMALIZE)
    list(APPEND ARG_FILES "${model}")
  endforeach()

  if(NOT DEFINED ARG_NAME)
    string(MAKE_C_IDENTIFIER "${target}" ARG_NAME)
  endif()
  # The compiler would change any other name, and so those of the files.
  string(TOLOWER "${ARG_NAME}" lower)
  if(NOT lower MATCHES "^[a-z_][a-z0-9_]*$" OR lower MATCHES "^tencast(_pool)?$"
     OR (lower STREQUAL "glow" AND ARG_API MATCHES "^glow"))
    message(FATAL_ERROR "${problem}: NAME must be a C identifier of your own, not '${ARG_NAME}'")
  endif()

  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if("C" IN_LIST languages)
    set(language C)
  elseif(ARG_WITH_POOL)
    message(FATAL_ERROR "${problem}: WITH_POOL needs C among the project's languages")
  else()
    set(language CXX)
  endif()
  set(triples "${ARG_TARGET}")
  if(NOT triples AND (CMAKE_CROSSCOMPILING OR CMAKE_${language}_COMPILER_TARGET
                      OR CMAKE_SIZEOF_VOID_P EQUAL 4))
    _tencast_describe_toolchain(${language})
    if(NOT triples)
      message(FATAL_ERROR "${problem}: give the TARGET triple, which the toolchain does not tell")
    endif()
    if(NOT ARG_CPU AND NOT ARG_OPTIONS MATCHES "(^|;)--cpu")
      if(cpu STREQUAL "unknown")
        message(FATAL_ERROR "${problem}: give the TARGET triple and the CPU, or put -mcpu and "
                            "-mfloat-abi into CMAKE_${language}_FLAGS")
      endif()
      set(ARG_CPU "${cpu}")
    endif()
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.bundle")
  set(headers ${ARG_NAME}.h)
  if(NOT ARG_API MATCHES "^glow")
    list(APPEND headers ${ARG_NAME}.hpp)
  endif()
  set(pool "")
  if(ARG_WITH_POOL)
    list(APPEND ARG_OPTIONS --with-pool)
    list(APPEND headers tencast_pool.h tencast.h)
    set(pool tencast_pool.c)
  endif()
  set(weights "")
  if(ARG_EMBED_WEIGHTS)
    list(APPEND ARG_OPTIONS --embed-weights)
  elseif(NOT "--embed-weights" IN_LIST ARG_OPTIONS)
    set(weights ${ARG_NAME}.weights.bin)
  endif()

  if(triples MATCHES ";")
    _tencast_add_universal_library()
  else()
    set(object ${ARG_NAME}.o)
    if(triples MATCHES "-(windows|win32)" AND NOT triples MATCHES "-gnu")
      set(object ${ARG_NAME}.obj)
    endif()
    _tencast_add_command("${folder}" ${object} "${triples}" "${ARG_CPU}")
    set(sources ${object} ${headers} ${pool})
    list(TRANSFORM sources PREPEND "${folder}/")
    list(TRANSFORM weights PREPEND "${folder}/")
    add_library(${target} STATIC ${sources})
    set_target_properties(${target} PROPERTIES TENCAST_WEIGHTS "${weights}")
  endif()
  target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  set_target_properties(${target} PROPERTIES
    LINKER_LANGUAGE ${language} POSITION_INDEPENDENT_CODE ON)
  # Elsewhere, the pool needs only what every program links.
  if(ARG_WITH_POOL AND NOT triples MATCHES "-apple-|-windows|-win32|-mingw|^wasm")
    find_package(Threads REQUIRED)
    target_link_libraries(${target} PUBLIC Threads::Threads)
    # Where it does not know the CPU's control register, it asks the math library.
    if(triples AND NOT triples MATCHES "^(x86_64|aarch64|arm64)")
      target_link_libraries(${target} PUBLIC m)
    endif()
  endif()
  if(ARG_DEVICE MATCHES "^cuda")
    # Without a toolkit, the driver may have only its versioned name.
    set(TENCAST_CUDA_DRIVER "-l:libcuda.so.1" CACHE STRING
      "What a GPU's bundle links: a flag, a path, or a target such as CUDA::cuda_driver")
    target_link_libraries(${target} PUBLIC ${TENCAST_CUDA_DRIVER})
  endif()
endfunction()

cmake_policy(POP)
