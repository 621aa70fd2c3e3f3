"""The PyTorch backends for transformers models, on any device."""
