"""A toy model defined by a list of words and weights. It predicts the same distribution at every step."""

import re
from math import inf, log

import torch

from samplerlab.generation.backends.function_backend import create_function_model
from samplerlab.generation.model import Model
from samplerlab.samplers.vocabulary import Vocabulary

MAX_TOY_WORDS, MAX_TOY_CHARACTERS = 200, 10_000
_ENTRY_PATTERN = re.compile(r"(.*?[^\s:=])[\s:=]+(\d+\.?\d*|\.\d+)\s*%?")
_SYNTAX_HINT = "Write words with their weights, such as: cat 50, dog 30, fish 20"


def create_toy_model(text: str) -> Model:
    """Parse `text`, such as "cat 50, dog 30", into a model with one token for each word."""
    entries = [entry.strip() for entry in re.split(r"[,;\n]", text) if entry.strip()]
    if not 0 < len(entries) <= MAX_TOY_WORDS or len(text) > MAX_TOY_CHARACTERS:
        limits = f"1 to {MAX_TOY_WORDS} words in up to {MAX_TOY_CHARACTERS:,} characters"
        raise ValueError(f"A toy distribution has {limits}. {_SYNTAX_HINT}")
    weights: dict[str, float] = {}
    for entry in entries:
        if len(entry) > 100 or not (match := _ENTRY_PATTERN.fullmatch(entry)):
            raise ValueError(f"“{entry[:40]}” is not a word and a weight. Decimals take a point. {_SYNTAX_HINT}")
        if match[1] in weights:
            raise ValueError(f"“{match[1]}” is listed twice. Give each word once.")
        weights[match[1]] = float(match[2])
    if not (total := sum(weights.values())):
        raise ValueError("At least one weight must be above 0.")
    words = list(weights)

    def encode_phrase(phrase: str) -> list[int]:
        parts = [phrase.strip()] if phrase.strip() in weights else phrase.split()
        return [words.index(part) for part in parts if part in weights]

    logits = torch.tensor([log(weight / total) if weight else -inf for weight in weights.values()], device="cpu")
    return create_function_model(
        f"Toy: {text}", Vocabulary([f" {word}".encode() for word in words], encode_phrase), lambda _: logits
    )
