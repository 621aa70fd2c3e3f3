"""Sampler stages and chains, which turn logits into a token. This package does not depend on any model."""
