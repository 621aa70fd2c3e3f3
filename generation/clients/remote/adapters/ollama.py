"""Ollama, through `/api/generate` and `/api/chat`. Its OpenAI-style routes drop top-k, min-p and the repeat penalty."""

import json
import re
from collections.abc import Generator, Mapping
from typing import Any

from samplerlab.generation.clients.remote.adapters.base import (
    JsonObject,
    ServerAdapter,
    compute_fingerprint,
    create_usage,
    parse_token_entries,
)
from samplerlab.generation.clients.remote.reply_builder import AMBIGUOUS_STOP, ReplyChunk
from samplerlab.generation.schemas.server import ServerInfo, ServerPrompt
from samplerlab.samplers.chain import Chain

# Before 0.30 these architectures ran on a sampler written in Go, which has the MLX runner's order and no penalties.
_GO_SAMPLER_END_VERSION = (0, 30)
_GO_SAMPLER_ARCHITECTURES = re.compile(
    r"deepseek(2|ocr)|gemma(3n?|4)|gpt-?oss|laguna|llama4|mistral3|mllama|nemotron_h\w*|olmo3|qwen(25vl|3\w*)"
    r"|glm(4moelite|ocr)|lfm2(moe)?"
)


class OllamaAdapter(ServerAdapter):
    engine, title, default_concurrency = "ollama", "Ollama", 4
    _ignores_penalties = False
    _template_stops: tuple[str, ...] = ()

    def fetch_info(self) -> ServerInfo:
        entry, root_url = self.fetch_model_entry(), self.address.root_url
        version = self.connection.fetch_json(f"{root_url}/api/version")["version"]
        description = self.connection.fetch_json(f"{root_url}/api/show", {"model": self.model_id})
        details, metadata = description.get("details") or {}, description.get("model_info") or {}
        architecture = metadata.get("general.architecture", "")
        has_go_sampler = (0, 0) < tuple(map(int, re.findall(r"\d+", version)[:2])) < _GO_SAMPLER_END_VERSION
        is_mlx = details.get("format") == "safetensors"
        self._ignores_penalties = (
            not is_mlx and has_go_sampler and bool(_GO_SAMPLER_ARCHITECTURES.fullmatch(architecture))
        )
        self.profile_name = "ollama-mlx" if is_mlx or self._ignores_penalties else "ollama"
        stops = re.findall(r'^stop\s+(".*")$', description.get("parameters", ""), re.MULTILINE)
        self._template_stops = tuple(json.loads(re.sub(r"\\x", r"\\u00", stop)) for stop in stops)
        has_template = description.get("template", "").strip() not in ("", "{{ .Prompt }}")
        return ServerInfo(
            model_id=self.model_id,
            fingerprint=compute_fingerprint(entry["digest"]),
            version=version,
            precision=details.get("quantization_level", "").replace("unknown", ""),
            context_length=metadata.get(f"{architecture}.context_length"),
            vocab_size=metadata.get(f"{architecture}.vocab_size"),
            has_chat_template=has_template or "\nRENDERER " in description.get("modelfile", ""),
        )

    def fetch_model_entry(self) -> JsonObject:
        entries = self.connection.fetch_json(f"{self.address.root_url}/api/tags").get("models") or ()
        names = [entry["name"] for entry in entries]
        aliases = {name.removesuffix(":latest"): name for name in names}
        return self.select_entry(dict(zip(names, entries, strict=True)), aliases)

    def fetch_fingerprint(self) -> str:
        return compute_fingerprint(self.fetch_model_entry()["digest"])

    def prepare_prompt(self, prompt: ServerPrompt) -> ServerPrompt:
        self.reject_token_ids(prompt)
        self.reject_template_options(prompt, ("enable_thinking", "reasoning_effort"))
        if not (prompt.text or prompt.messages):
            raise ValueError("prompt is empty, and Ollama generates nothing for an empty prompt")
        return prompt

    def export_settings(self, chain: Chain, options: Mapping[str, Any]) -> JsonObject:
        if self._ignores_penalties and any(
            stage.name == "penalties" and not stage.is_noop for stage in chain.active_stages
        ):
            raise self.create_chain_error(chain, "Before 0.30 it ignores penalties for this model's architecture.")
        if options.get("stop"):  # a request's stop strings replace those of the Modelfile
            options = {**options, "stop": list(dict.fromkeys([*options["stop"], *self._template_stops]))}
        return super().export_settings(chain, options)

    def stream_chunks(
        self, prompt: ServerPrompt, settings: JsonObject, seed: int, top_count: int
    ) -> Generator[ReplyChunk, None, None]:
        body = settings | {"model": self.model_id, "stream": True, "truncate": False, "shift": False}
        body["options"] = {"num_predict": -1} | settings["options"] | {"seed": seed}
        if top_count:
            body |= {"logprobs": True, "top_logprobs": top_count}
        if variables := prompt.template_options:
            body["think"] = variables.get("enable_thinking", True) and variables.get("reasoning_effort", True)
        body |= {"messages": prompt.messages} if prompt.messages else {"prompt": prompt.text, "raw": True}
        route = "chat" if prompt.messages else "generate"
        for event in self.connection.stream_events(f"{self.address.root_url}/api/{route}", body):
            message, is_done = event.get("message") or event, event.get("done")
            # When its runner dies, Ollama can end the stream with `done` and no reason.
            reason = {"stop": AMBIGUOUS_STOP, "length": "length"}.get(event.get("done_reason", "")) if is_done else None
            yield ReplyChunk(
                message.get("content") or message.get("response") or "",
                parse_token_entries(event.get("logprobs"), top_count),
                message.get("thinking") or "",
                reason,
                create_usage(event.get("prompt_eval_count"), event.get("eval_count")) if is_done else None,
            )
