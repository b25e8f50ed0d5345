find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
turnout_folder(base spdlog::spdlog_header_only Threads::Threads)
