"""The saved-model file, and the ONNX file."""
