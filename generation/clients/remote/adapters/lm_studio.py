"""LM Studio 0.4 and later, through `/api/v1/chat`. Its OpenAI-style routes document no `min_p` (on by default)."""

from collections.abc import Generator, Mapping
from typing import Any

from samplerlab.generation.clients.remote.adapters.base import (
    JsonObject,
    ServerAdapter,
    compute_fingerprint,
    create_usage,
)
from samplerlab.generation.clients.remote.reply_builder import ReplyChunk
from samplerlab.generation.schemas.server import ServerInfo, ServerPrompt
from samplerlab.samplers.chain import Chain

_FIELD_BY_PRESET_KEY = {
    "llm.prediction.temperature": "temperature",
    "llm.prediction.topKSampling": "top_k",
    "llm.prediction.topPSampling": "top_p",
    "llm.prediction.minPSampling": "min_p",
    "llm.prediction.repeatPenalty": "repeat_penalty",
    "llm.prediction.maxPredictedTokens": "max_output_tokens",
}


class LMStudioAdapter(ServerAdapter):
    engine, title, default_concurrency = "lmstudio", "LM Studio", 4
    supports_plain_text = False
    supports_seed = False

    def fetch_info(self) -> ServerInfo:
        entry = self.fetch_model_entry()
        return ServerInfo(
            model_id=self.model_id,
            fingerprint=_compute_entry_fingerprint(entry),
            precision=entry.get("quantization") or "",
            context_length=entry.get("loaded_context_length") or entry.get("max_context_length"),
        )

    def fetch_model_entry(self) -> JsonObject:
        """Return the selected model's entry in LM Studio's model list.

        Without a name, a single loaded model is selected even if others are downloaded.
        """
        listing = self.connection.fetch_json(f"{self.address.root_url}/api/v0/models")["data"]
        entries = {entry["id"]: entry for entry in listing if entry.get("type") != "embeddings"}
        loaded_ids = [name for name, entry in entries.items() if entry.get("state") == "loaded"]
        if len(loaded_ids) == 1 and not self.model_id:
            [self.model_id] = loaded_ids
        return self.select_entry(entries)

    def fetch_fingerprint(self) -> str:
        return _compute_entry_fingerprint(self.fetch_model_entry())

    def prepare_prompt(self, prompt: ServerPrompt) -> ServerPrompt:
        self.reject_template_options(prompt, ("enable_thinking", "reasoning_effort"))
        if [message["role"] for message in prompt.messages] not in (["user"], ["system", "user"]):
            raise ValueError(
                "prompt: LM Studio's route with every sampling setting takes one user message and a system prompt. "
                f"For other prompts load openai+{self.address.api_url}#{self.model_id}, where its own defaults apply"
            )
        return prompt

    def export_settings(self, chain: Chain, options: Mapping[str, Any]) -> JsonObject:
        """Convert the exported preset to request fields. The route has no stop strings, so the client applies them."""
        fields = self._export_fields(chain, {name: value for name, value in options.items() if name != "stop"})
        neutral_fields = self._export_fields(Chain(), {})
        if keys := [
            key for key in fields if key not in _FIELD_BY_PRESET_KEY and fields[key] != neutral_fields.get(key)
        ]:
            names = ", ".join(key.rpartition(".")[2] for key in keys)
            raise self.create_chain_error(chain, f"Its API has no field for the preset's {names}.")
        values = {name: fields[key] for key, name in _FIELD_BY_PRESET_KEY.items() if key in fields}
        return {name: value["value"] if isinstance(value, dict) else value for name, value in values.items()}

    def stream_chunks(
        self, prompt: ServerPrompt, settings: JsonObject, seed: int, top_count: int
    ) -> Generator[ReplyChunk, None, None]:
        *system_messages, user_message = prompt.messages
        body = settings | {"model": self.model_id, "input": user_message["content"], "stream": True, "store": False}
        if system_messages:
            body["system_prompt"] = system_messages[0]["content"]
        if variables := prompt.template_options:
            body["reasoning"] = (
                variables.get("reasoning_effort", "on") if variables.get("enable_thinking", True) else "off"
            )
        for event in self.connection.stream_events(f"{self.address.root_url}/api/v1/chat", body):
            match event["type"]:
                case "message.delta":
                    yield ReplyChunk(event["content"])
                case "reasoning.delta":
                    yield ReplyChunk(reasoning=event["content"])
                case "chat.end":
                    statistics = event["result"]["stats"]
                    token_count = statistics["total_output_tokens"]
                    reason = "length" if token_count >= settings.get("max_output_tokens", float("inf")) else "eos"
                    yield ReplyChunk(finish_reason=reason, usage=create_usage(statistics["input_tokens"], token_count))
                case _:
                    yield ReplyChunk()

    def _export_fields(self, chain: Chain, options: Mapping[str, Any]) -> JsonObject:
        return {item["key"]: item["value"] for item in super().export_settings(chain, options)["operation"]["fields"]}


def _compute_entry_fingerprint(entry: JsonObject) -> str:
    return compute_fingerprint(*map(entry.get, ("id", "publisher", "arch", "compatibility_type", "quantization")))
