turnout_folder(ops)
target_include_directories(turnout_ops PRIVATE ${PROJECT_SOURCE_DIR}/api/include)
