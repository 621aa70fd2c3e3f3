"""The CUDA decode path: a paged KV cache, Triton kernels and CUDA graphs. Importing it needs Triton."""
