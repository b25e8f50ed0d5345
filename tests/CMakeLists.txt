find_package(GTest REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(turnout-tests ${sources})
target_link_libraries(turnout-tests PRIVATE
  turnout turnout_runtime turnout_settings GTest::gmock GTest::gtest_main PkgConfig::ZIP)
# The time goes into the library, so the tests themselves are built quickly.
target_compile_options(turnout-tests PRIVATE -O0)
target_precompile_headers(turnout-tests PRIVATE <gmock/gmock.h> <filesystem> <fmt/format.h>)

add_library(test-kernels MODULE planner/user_kernels.c planner/lying_kernels.c)
target_link_libraries(test-kernels PRIVATE m)
set_target_properties(test-kernels PROPERTIES PREFIX "")
add_dependencies(turnout-tests test-kernels example-kernels)

add_test(NAME turnout-tests COMMAND turnout-tests)
