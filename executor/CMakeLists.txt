find_package(nlohmann_json REQUIRED)
turnout_folder(executor TBB::tbb nlohmann_json::nlohmann_json)
