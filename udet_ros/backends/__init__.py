"""What runs a network: OpenVINO, ONNX Runtime, a CUDA graph or eager PyTorch."""
