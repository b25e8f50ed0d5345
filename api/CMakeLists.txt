turnout_folder(api)
target_include_directories(turnout_api PUBLIC include)
