"""Worker pools, which execute work units in this process or on a Ray cluster.

A *work unit* is a function that takes a `Worker`, which holds one loaded model, and a progress callback.
"""
