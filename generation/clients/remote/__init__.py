"""The `EngineClient` of a model on an HTTP server, such as llama-server, Ollama, vLLM or a hosted API."""
