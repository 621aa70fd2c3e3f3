"""Identifies the engine behind an address."""

from samplerlab.generation.clients.remote.adapters.base import ServerAdapter
from samplerlab.generation.clients.remote.adapters.llama_cpp import LlamaCppAdapter
from samplerlab.generation.clients.remote.adapters.lm_studio import LMStudioAdapter
from samplerlab.generation.clients.remote.adapters.ollama import OllamaAdapter
from samplerlab.generation.clients.remote.adapters.openai import OpenAIAdapter
from samplerlab.generation.clients.remote.adapters.sglang import SglangAdapter
from samplerlab.generation.clients.remote.adapters.vllm import VllmAdapter
from samplerlab.generation.clients.remote.connection import ServerConnection

ADAPTERS: dict[str, type[ServerAdapter]] = {
    adapter.engine: adapter
    for adapter in (LlamaCppAdapter, OllamaAdapter, VllmAdapter, SglangAdapter, LMStudioAdapter, OpenAIAdapter)
}
_ENGINE_BY_OWNER = {"llamacpp": "llama.cpp", "vllm": "vllm", "sglang": "sglang"}


def detect_engine(connection: ServerConnection) -> str:
    """Return a key of `ADAPTERS`. A server that matches no engine gets "openai", which assumes the least."""
    address = connection.address
    for entry in connection.find_json(f"{address.api_url}/models").get("data") or ():
        if engine := _ENGINE_BY_OWNER.get(entry.get("owned_by")):
            return engine
    if "models" in connection.find_json(f"{address.root_url}/api/tags"):
        return "ollama"
    entries = connection.find_json(f"{address.root_url}/api/v0/models").get("data") or ()
    return "lmstudio" if any("compatibility_type" in entry for entry in entries) else "openai"
