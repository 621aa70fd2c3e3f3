"""Resolves a model name to files, and loads them as a `Model`."""
