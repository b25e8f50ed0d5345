"""Real ONNX models, checked and timed against ONNX Runtime."""
