"""Stores named presets, and measures the effect of a preset on a model."""
