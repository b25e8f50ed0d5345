turnout_folder(onnx)
target_include_directories(turnout_onnx SYSTEM PRIVATE ${TURNOUT_BOOST_INCLUDE_DIR})
target_include_directories(turnout_onnx PRIVATE ${PROJECT_SOURCE_DIR}/api/include)
