"""The generation workloads that the benchmarks time."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import samplerlab as sl
from samplerlab.generation.schemas.options import PromptOptions

GPT2 = "openai-community/gpt2"
GPT2_LARGE = "openai-community/gpt2-large"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Read without importing `analysis`, which needs a newer Python than `make gpu` may have.
_STORIES_FILE = Path(__file__).parents[1] / "analysis/prompts/sets/stories.jsonl"
STORIES = [json.loads(line)["prompt"] for line in _STORIES_FILE.read_text("utf-8").splitlines()]


@dataclass(frozen=True)
class Workload:
    chains: tuple[str, ...]
    prompt_lengths: tuple[int, ...]
    sample_count: int
    max_tokens: int
    model_name: str = sl.DEFAULT_MODEL
    stop: str = ""  # if empty, every sequence generates max_tokens tokens
    streamed: bool = False
    llama_server_slots: int = 0  # 0 excludes llama-server

    def build_prompts(self, model: sl.Model) -> list[list[int]]:
        """Return token IDs of each length in `prompt_lengths`. Each prompt starts at a different story."""
        prompts = []
        for index, length in enumerate(self.prompt_lengths):
            offset = 4 * index % 63
            text = " ".join(2 * (STORIES[offset:] + STORIES[:offset]))
            prompts.append(model.encoder.encode_prompt(text[: 8 * length], PromptOptions(chat=False))[:length])
        return prompts


_SIMILAR_CHAINS = ("top_p(0.9)", "top_p(0.95)", "min_p(0.05)", "min_p(0.1)", "typical(0.9)", "typical(0.95)")
_DIVERSE_CHAINS = (
    "greedy",
    "temperature(0.7) | top_p(0.9)",
    "temperature(1.5) | min_p(0.1)",
    "penalties(repeat=1.2, last_n=-1) | top_k(40)",
    "typical(0.5)",
    "temperature(1.2) | eta(0.0009)",
)
_STANDARD = Workload(_SIMILAR_CHAINS, (32,) * 8, 4, 48, llama_server_slots=192)
_DIVERSE = Workload(_DIVERSE_CHAINS, (8, 15, 24, 37, 52, 70, 95, 130), 4, 48)
_SINGLE_STREAM = Workload(_SIMILAR_CHAINS[:1], (32,), 1, 128, streamed=True, llama_server_slots=1)
HEADLINE_WORKLOADS = {
    "standard": _STANDARD,
    "unlike": _DIVERSE,
    "one": _SINGLE_STREAM,
    "four": replace(_SINGLE_STREAM, chains=_DIVERSE_CHAINS[1:5], llama_server_slots=4),
    "unlike-gpt2": replace(_DIVERSE, model_name=GPT2),
}
WIDE_WORKLOADS = {
    "short": replace(_STANDARD, max_tokens=16, llama_server_slots=0),
    "long": Workload(_SIMILAR_CHAINS[:1], (32,), 4, 1000),
    "long-prompts": Workload(_SIMILAR_CHAINS[::2], (1000, 600), 2, 48),
    "ragged": Workload(_SIMILAR_CHAINS[::2], (32,) * 8, 4, 128, stop="."),
    "thousand-rows": Workload(_SIMILAR_CHAINS[1:3], (16,) * 50, 10, 16),
    "beam": Workload(("beam(4)",), (32,) * 8, 1, 48),
    "one-gpt2": replace(_SINGLE_STREAM, model_name=GPT2, llama_server_slots=0),
    "360M": replace(_STANDARD, model_name=SMOLLM2_360M, prompt_lengths=(32,) * 4, max_tokens=32, llama_server_slots=0),
    "one-360M": replace(_SINGLE_STREAM, model_name=SMOLLM2_360M, max_tokens=64),
    "gpt2-large": replace(
        _STANDARD, model_name=GPT2_LARGE, prompt_lengths=(32,) * 4, max_tokens=16, llama_server_slots=0
    ),
}
