"""The local inference engine: continuous batching of generation jobs on one backend.

A *job* is one submitted request. A *group* is the sequences of one decoder: one sample, or all beams of a search.
"""
