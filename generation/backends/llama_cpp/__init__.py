"""Runs a GGUF file on llama.cpp. The library is loaded only in worker processes, because it aborts on some faults."""
