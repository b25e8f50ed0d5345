cmake_minimum_required(VERSION 3.25)
project(turnout VERSION 0.1.0 LANGUAGES C CXX)

option(TURNOUT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TURNOUT_BUILD_PYTHON "Build the Python package" OFF)
option(TURNOUT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The programs find libturnout.so beside them, so a build can be moved to another machine.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/folders.cmake)

# In the order of dependence: a folder includes only from those before it.
add_subdirectory(base)
add_subdirectory(contracts)
add_subdirectory(backends)
add_subdirectory(executor)
add_subdirectory(ir)
add_subdirectory(passes)
add_subdirectory(kernels)
add_subdirectory(planner)
add_subdirectory(api)
add_subdirectory(formats)

set(runtime_folders turnout_base turnout_contracts turnout_backends turnout_executor)

add_library(turnout SHARED)
target_link_libraries(turnout PUBLIC turnout_settings PRIVATE
  ${runtime_folders} turnout_ir turnout_passes turnout_kernels turnout_planner turnout_api turnout_arrays
  turnout_onnx turnout_models turnout_mlir)
target_include_directories(turnout PUBLIC api/include)
target_link_options(turnout PRIVATE LINKER:--no-undefined)

add_subdirectory(tools)
if(TURNOUT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(TURNOUT_BUILD_TESTS)
  enable_testing()
  add_executable(example-arrays examples/arrays.cpp)
  target_link_libraries(example-arrays PRIVATE turnout)
  add_subdirectory(examples/kernels)
  add_subdirectory(tests)
endif()
