"""Models of other libraries: Flax, PyTorch, timm, transformers and ONNX."""
