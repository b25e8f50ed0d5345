"""Workloads that are ONNX models: the named ones, and those that a survey draws."""
