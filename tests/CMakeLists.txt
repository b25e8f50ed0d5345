find_package(GTest REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/fuzz/main.cpp$|/stand_ins/")
add_executable(turnout-tests ${sources})
target_link_libraries(turnout-tests PRIVATE
  turnout turnout_runtime turnout_settings GTest::gmock GTest::gtest_main PkgConfig::ZIP)
# The time goes into the library, so the tests themselves are built quickly.
target_compile_options(turnout-tests PRIVATE -O0)
target_precompile_headers(turnout-tests PRIVATE <gmock/gmock.h> <filesystem> <fmt/format.h>)
target_compile_definitions(turnout-tests PRIVATE TURNOUT_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")

# The tests of load and of threads alone, so that a sanitizer's build need not make the rest.
add_executable(turnout-load EXCLUDE_FROM_ALL load/load_test.cpp api/threads_test.cpp
  api/hot_calls_test.cpp executor/queue_test.cpp support/support.cpp)
target_link_libraries(turnout-load PRIVATE turnout turnout_settings GTest::gmock GTest::gtest_main)

add_executable(turnout-fuzz EXCLUDE_FROM_ALL fuzz/main.cpp fuzz/readers.cpp)
target_link_libraries(turnout-fuzz PRIVATE turnout turnout_settings -fsanitize=fuzzer)

add_library(test-kernels MODULE planner/user_kernels.c planner/lying_kernels.c)
target_link_libraries(test-kernels PRIVATE m)
set_target_properties(test-kernels PROPERTIES PREFIX "")
add_dependencies(turnout-tests test-kernels example-kernels)

# Drivers for hardware that is not there. Each takes the name of the real one's file.
function(stand_in source name version folder)
  add_library(stand-in-${name} SHARED backends/stand_ins/${source})
  target_link_libraries(stand-in-${name} PRIVATE turnout_settings ${CMAKE_DL_LIBS})
  target_compile_options(stand-in-${name} PRIVATE -O0)
  set_target_properties(stand-in-${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-ins/${folder})
endfunction()
stand_in(cuda.cpp cuda 1 drivers)
stand_in(vulkan.cpp vulkan 1 drivers)
stand_in(library.cpp cublasLt 13 libraries)
stand_in(library.cpp cudnn 9 libraries)
find_library(VULKAN_LOADER NAMES libvulkan.so.1)
target_compile_definitions(stand-in-vulkan PRIVATE REAL_LOADER="${VULKAN_LOADER}")
target_include_directories(stand-in-vulkan SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})

add_test(NAME turnout-tests COMMAND turnout-tests)
