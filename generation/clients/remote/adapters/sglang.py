"""SGLang, whose routes match vLLM's except for the version and prompt scoring."""

from collections.abc import Sequence

from samplerlab.generation.clients.remote.adapters.openai import parse_choice_tokens
from samplerlab.generation.clients.remote.adapters.vllm import VllmAdapter
from samplerlab.generation.schemas.server import ServerToken, TokenUsage


class SglangAdapter(VllmAdapter):
    engine, title = "sglang", "SGLang"

    def fetch_version(self) -> str:
        return str(self.connection.find_json(f"{self.address.root_url}/server_info").get("version", ""))

    def score_tokens(self, token_ids: Sequence[int], top_count: int) -> tuple[list[ServerToken], TokenUsage]:
        choice = self.fetch_prompt_echo(token_ids, echo=True, logprobs=top_count)["choices"][0]
        tokens = parse_choice_tokens(choice, top_count)[1 : len(token_ids)]
        scored_tokens = [token._replace(token_id=i) for token, i in zip(tokens, token_ids[1:], strict=True)]
        return scored_tokens, TokenUsage(len(token_ids), 1, 1)
