find_package(spdlog REQUIRED)
turnout_folder(base spdlog::spdlog_header_only)
