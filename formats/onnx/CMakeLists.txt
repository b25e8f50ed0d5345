find_package(Boost CONFIG REQUIRED)
turnout_folder(onnx Boost::headers)
target_include_directories(turnout_onnx PRIVATE ${PROJECT_SOURCE_DIR}/api/include)
target_include_directories(turnout_onnx SYSTEM PRIVATE ${TURNOUT_PROTOZERO_INCLUDE_DIR})
