# Debian's CMake package for libzip fails to load unless its command-line tools are installed too.
find_library(TURNOUT_ZIP_LIBRARY zip REQUIRED)
find_path(TURNOUT_ZIP_INCLUDE_DIR zip.h REQUIRED)
find_package(nlohmann_json REQUIRED)
turnout_folder(arrays ${TURNOUT_ZIP_LIBRARY} nlohmann_json::nlohmann_json)
target_include_directories(turnout_arrays SYSTEM PRIVATE ${TURNOUT_ZIP_INCLUDE_DIR})
