"""Triton kernels under `Candidates`, for static-shape sampling on a CUDA device. Importing them needs Triton."""
