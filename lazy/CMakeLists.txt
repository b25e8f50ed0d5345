turnout_folder(lazy)
target_include_directories(turnout_lazy PRIVATE ${PROJECT_SOURCE_DIR}/api/include)
