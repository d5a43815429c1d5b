# The Python package. The build tree's python/ folder can be imported as it stands.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind REQUIRED CONFIG)

# In nanobind's split mode, the module uses only the stable ABI of Python 3.10. What depends on
# Python's version is in the package nanobind-backend.
set(CMAKE_UNITY_BUILD OFF) # One file alone may define NumPy's table.
set(package ${PROJECT_BINARY_DIR}/python/tencast)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(tencast_python ${sources}
  BACKEND_MODULE nanobind_backend NB_DOMAIN tencast NB_SUPPRESS_WARNINGS NOMINSIZE
  BACKEND_PYPI nanobind_backend) # It becomes a macro, in which clang-tidy takes a dash for a minus.
target_link_libraries(tencast_python PRIVATE tencast_library Python::NumPy)
set_target_properties(tencast_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)

# A link to each module and subpackage. Python would import what an earlier build has left.
file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tencast tencast/*)
list(REMOVE_ITEM names __pycache__)
file(GLOB stale RELATIVE ${package} ${package}/*)
list(REMOVE_ITEM stale ${names} __pycache__ _native.abi3.so)
foreach(name IN LISTS stale)
  file(REMOVE ${package}/${name})
endforeach()
file(MAKE_DIRECTORY ${package})
foreach(name IN LISTS names)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tencast/${name} ${package}/${name} SYMBOLIC)
endforeach()
# For `tencast mlgo`.
file(WRITE ${PROJECT_BINARY_DIR}/python/interpreter.txt "${Python_EXECUTABLE}\n")

install(TARGETS tencast_python DESTINATION tencast)
install(DIRECTORY tencast DESTINATION . PATTERN __pycache__ EXCLUDE)
install(FILES _tencast_commands.py DESTINATION .)
file(GLOB license ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${license} DESTINATION tencast/licenses RENAME nanobind)

# In the build tree too, torch.compile finds the entry point that pyproject.toml declares.
set(metadata ${PROJECT_BINARY_DIR}/python/tencast_build_tree.dist-info)
file(WRITE ${metadata}/METADATA "Name: tencast-build-tree\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
  "[torch_dynamo_backends]\ntencast = tencast._torch.backend:backend\n")
