"""Metrics of generated texts. `registry` declares each one and explains how to add another. No module imports torch."""
