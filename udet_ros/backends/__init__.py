"""What runs a network: OpenVINO, a CUDA graph or eager PyTorch."""
