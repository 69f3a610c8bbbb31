"""Answers one request at a time with NumPy and ONNX Runtime. `export scorer` copies it, with all that it imports."""
