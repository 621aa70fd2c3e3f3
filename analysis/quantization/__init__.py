"""Measures how far a quantization moves the distributions of its reference model, along the same text.

The *reference* is the run's model of the highest precision. A metric's *floor* is its value between two evaluations of
the same model, batched and one token at a time, so it measures rounding alone.
"""
