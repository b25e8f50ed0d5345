add_subdirectory(arrays)
add_subdirectory(onnx)
