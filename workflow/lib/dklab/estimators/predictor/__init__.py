"""The prediction logic of the GP estimators, which their PyTorch and ONNX exports share."""
