turnout_folder(models)
target_include_directories(turnout_models PRIVATE ${PROJECT_SOURCE_DIR}/api/include)
