find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(turnout_run_flags OBJECT common/run_flags.cpp)
target_link_libraries(turnout_run_flags PUBLIC turnout_settings CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(turnout_run_flags PRIVATE TURNOUT_VERSION="${PROJECT_VERSION}")

add_executable(turnout-run runner/main.cpp)
target_link_libraries(turnout-run PRIVATE ${runtime_folders} turnout_arrays turnout_run_flags)

# Argument parsing and reports gain nothing from the optimizer, which is slow on their headers.
target_compile_options(turnout_run_flags PRIVATE -O0)
target_compile_options(turnout-run PRIVATE -O0)

if(NOT TURNOUT_BUILD_COMPILER)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(turnout_cli ${sources})
set_target_properties(turnout_cli PROPERTIES OUTPUT_NAME turnout)
target_link_libraries(turnout_cli PRIVATE turnout turnout_run_flags)
target_compile_options(turnout_cli PRIVATE -O0)
if(NOT TURNOUT_SANITIZE)  # a sanitizer brings its own allocator
  find_package(TBB REQUIRED)
  add_library(turnout_allocator OBJECT common/allocator.cpp)
  target_link_libraries(turnout_allocator PUBLIC turnout_settings TBB::tbbmalloc)
  target_link_libraries(turnout_cli PRIVATE turnout_allocator)
endif()
add_subdirectory(inspect)
