find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# With build/python on its path, Python imports the package without installing it.
set(package ${PROJECT_BINARY_DIR}/python/turnout)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
# The stable ABI takes effect in a wheel, from Python 3.12 on.
nanobind_add_module(turnout_python STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(turnout_python PRIVATE turnout turnout_settings)
set_target_properties(turnout_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/lib/turnout")

file(GLOB_RECURSE files CONFIGURE_DEPENDS turnout/*.py turnout/py.typed)
foreach(file ${files})
  cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/turnout
    OUTPUT_VARIABLE name)
  add_custom_command(OUTPUT ${package}/${name} DEPENDS ${file}
    COMMAND ${CMAKE_COMMAND} -E copy ${file} ${package}/${name})
  list(APPEND copies ${package}/${name})
endforeach()
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/api/include/turnout/*.h)
add_custom_command(OUTPUT ${package}/_comments.py DEPENDS write_comments.py ${headers}
  COMMAND ${Python_EXECUTABLE} -P ${CMAKE_CURRENT_SOURCE_DIR}/write_comments.py
    ${package}/_comments.py ${headers})
list(APPEND copies ${package}/_comments.py)
# PyTorch finds its backends among the entry points of packages, which a wheel has from pyproject.toml.
file(CONFIGURE OUTPUT ${package}.dist-info/METADATA
  CONTENT "Metadata-Version: 2.1\nName: turnout\nVersion: ${PROJECT_VERSION}\n")
file(CONFIGURE OUTPUT ${package}.dist-info/entry_points.txt
  CONTENT "[torch_dynamo_backends]\nturnout = turnout.torch:backend\n")
add_custom_target(turnout_python_files DEPENDS ${copies})
add_dependencies(turnout_python turnout_python_files)

add_custom_command(OUTPUT ${package}/_core/__init__.pyi
  DEPENDS write_stubs.py turnout_python ${copies}
  COMMAND ${CMAKE_COMMAND} -E env --modify PYTHONPATH=path_list_prepend:${package}/..
    PYTHONDONTWRITEBYTECODE=1 ${Python_EXECUTABLE} -P ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py ${package}/_core)
add_custom_target(turnout_python_stubs ALL DEPENDS ${package}/_core/__init__.pyi)

# A wheel gets this command from pyproject.toml.
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/turnout-chat
  CONTENT "#!/bin/sh\nPYTHONPATH='${package}/..' exec '${Python_EXECUTABLE}' -P -m turnout.llm \"$@\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# Only a wheel asks for this component. It has the rest of an installation below turnout/.
set(for_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS turnout_python LIBRARY DESTINATION turnout ${for_wheel})
install(DIRECTORY turnout DESTINATION . ${for_wheel}
  PATTERN _commands.py EXCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES ${package}/_comments.py DESTINATION turnout ${for_wheel})
install(DIRECTORY ${package}/_core DESTINATION turnout ${for_wheel})
# Outside the package, so that a command starts without importing that and NumPy.
install(FILES turnout/_commands.py DESTINATION . RENAME _turnout_commands.py ${for_wheel})
