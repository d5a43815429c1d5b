# The Python package. The build tree's python/ folder can be imported as it stands.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind REQUIRED CONFIG)

set(CMAKE_UNITY_BUILD OFF) # nanobind's own sources are not ours to keep apart.
set(package ${PROJECT_BINARY_DIR}/python/tencast)
nanobind_add_module(tencast_python NB_DOMAIN tencast NB_SUPPRESS_WARNINGS NOMINSIZE
  Arrays.cpp DeviceArray.cpp DLPack.cpp Feeds.cpp LeafRunner.cpp Module.cpp Shortcut.cpp)
target_link_libraries(tencast_python PRIVATE tencast_library Python::NumPy)
set_target_properties(tencast_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)

file(GLOB sources CONFIGURE_DEPENDS tencast/*.py tencast/*.pyi tencast/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
foreach(folder IN ITEMS _stand_in capi mlgo)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tencast/${folder} ${package}/${folder} SYMBOLIC)
  install(DIRECTORY tencast/${folder} DESTINATION tencast PATTERN __pycache__ EXCLUDE)
endforeach()
# For `tencast mlgo`.
file(WRITE ${PROJECT_BINARY_DIR}/python/interpreter.txt "${Python_EXECUTABLE}\n")

install(TARGETS tencast_python DESTINATION tencast)
install(FILES ${sources} DESTINATION tencast)
install(FILES _tencast_commands.py DESTINATION .)
