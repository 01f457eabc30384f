"""Other people's detectors, read from ONNX files."""
