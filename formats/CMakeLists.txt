add_subdirectory(arrays)
add_subdirectory(onnx)
add_subdirectory(models)
