cmake_minimum_required(VERSION 3.25)
project(turnout VERSION 0.1.0 LANGUAGES C CXX)

option(TURNOUT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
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
add_subdirectory(ir)
