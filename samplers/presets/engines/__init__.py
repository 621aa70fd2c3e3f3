"""The engine profiles: each engine's stage order, defaults, special values and file formats."""
