find_path(TURNOUT_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

turnout_folder(c_api)
target_include_directories(turnout_c_api PRIVATE ${PROJECT_SOURCE_DIR}/api/include)
target_include_directories(turnout_c_api SYSTEM PRIVATE ${TURNOUT_DLPACK_INCLUDE_DIR})
set_source_files_properties(c_api.cpp PROPERTIES
  COMPILE_DEFINITIONS TURNOUT_VERSION="${PROJECT_VERSION}")

add_library(turnout_runtime SHARED)
add_library(turnout::runtime ALIAS turnout_runtime)
target_link_libraries(turnout_runtime PRIVATE ${runtime_folders} turnout_c_api)
target_include_directories(turnout_runtime INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api/include>
  $<BUILD_INTERFACE:${TURNOUT_DLPACK_INCLUDE_DIR}>)

# It is never unloaded, since its threads and its outputs' deleters may outlast a dlclose.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(turnout_runtime PRIVATE
  LINKER:--version-script=${exports} ${no_undefined} LINKER:-z,nodelete)
set_target_properties(turnout_runtime PROPERTIES
  EXPORT_NAME runtime SOVERSION 1 LINK_DEPENDS ${exports})
