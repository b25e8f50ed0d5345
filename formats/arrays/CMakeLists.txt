# Debian's CMake package for libzip fails to load unless its command-line tools are installed too.
find_library(TURNOUT_ZIP_LIBRARY zip REQUIRED)
find_path(TURNOUT_ZIP_INCLUDE_DIR zip.h REQUIRED)
turnout_folder(arrays ${TURNOUT_ZIP_LIBRARY})
target_include_directories(turnout_arrays SYSTEM PRIVATE ${TURNOUT_ZIP_INCLUDE_DIR})
