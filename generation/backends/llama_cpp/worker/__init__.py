"""The code of a worker process. It imports cyllama, the llama.cpp binding, and not torch."""
