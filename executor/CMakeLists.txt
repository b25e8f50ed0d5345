find_package(nlohmann_json REQUIRED)
turnout_folder(executor nlohmann_json::nlohmann_json)
