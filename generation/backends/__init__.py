"""Backends: each turns token ids into logits, and owns the weights and the KV cache."""
