"""Measure the time per token of grammar constraints, at the start of an output and after 4,000 tokens."""

import json
from statistics import mean
from time import perf_counter

import torch

import samplerlab as sl

NESTED_GRAMMAR = r"""
root   ::= string | [0-9]+ | "[" (root (", " root)*)? "]" | "{" (pair (", " pair)*)? "}"
pair   ::= string ": " root
string ::= "\"" ([^"\\\x00-\x1f] | "\\" ["\\nt])* "\""
"""
FLAT_GRAMMAR = r'root ::= ([^\n]{1,200} "\n")+'
RIGHT_RECURSIVE_GRAMMAR = r'root ::= [^\n]+ "\n" root?'
RECORDS = json.dumps([{"title": "notes on the care of old clocks", "page": page} for page in range(400)])
LINES = "Wind the clock once a week, and never backwards.\n" * 400
CASES = {
    "no stage": ("", LINES),
    "json_schema": ("json_schema({})", RECORDS),
    "no recursion": (f"grammar({FLAT_GRAMMAR!r})", LINES),
    "recursion": (f"grammar({NESTED_GRAMMAR!r})", RECORDS),
    "right recursion": (f"grammar({RIGHT_RECURSIVE_GRAMMAR!r})", LINES),
}
WINDOW_SIZE, LATE_POSITION = 100, 4000


def main() -> None:
    vocab = sl.load_model(sl.DEFAULT_MODEL, device="cpu").vocab
    logits = torch.randn(len(vocab), generator=torch.Generator().manual_seed(0))
    print(f"{len(vocab):,} tokens; milliseconds to draw and accept one, early and late")
    for name, (chain, text) in CASES.items():
        sequence, seconds = sl.Chain.parse(chain).start(vocab=vocab), []
        for position, token in enumerate(vocab.encode(text)[: LATE_POSITION + WINDOW_SIZE]):
            start_time = perf_counter()
            if not WINDOW_SIZE <= position < LATE_POSITION:
                sequence.sample(logits)
            sequence.accept(token)
            seconds.append(perf_counter() - start_time)
        print(f"{name:16}{mean(seconds[:WINDOW_SIZE]) * 1000:6.1f}{mean(seconds[LATE_POSITION:]) * 1000:6.1f}")


if __name__ == "__main__":
    main()
