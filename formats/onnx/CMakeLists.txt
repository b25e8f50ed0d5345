find_package(Boost CONFIG REQUIRED)
find_path(TURNOUT_PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
turnout_folder(onnx Boost::headers)
target_include_directories(turnout_onnx SYSTEM PRIVATE ${TURNOUT_PROTOZERO_INCLUDE_DIR})
