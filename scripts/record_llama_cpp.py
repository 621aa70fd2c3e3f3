"""Record what llama.cpp's library does on our inputs, as the fixture of the llama.cpp parity tests.

    python scripts/record_llama_cpp.py PATH/TO/libllama.so --build b9222

llama_cpp.json lists the runs. A run cycles through the rows of one set of logits, accepting the token
that llama.cpp drew. llama_cpp.npz holds the sets and, for each run, how llama.cpp changed each logit at each step.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from libllama import LlamaLibrary, LlamaSampler
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoTokenizer

from samplerlab.samplers.chain import Chain

FIXTURE = Path(__file__).parents[1] / "tests" / "samplers" / "fixtures" / "llama_cpp"
REAL_PROMPTS = {
    "gpt2": ("openai-community/gpt2", "After the storm, the fishermen went down to the"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "My favourite thing about winter is"),
}
_TEXTS = ("a", "b", "c", " ", "ab", " a", "ca", "Q", "\n", ".\n", ":", "b:", '"', "*", "#", "a#", "-", ">", "é", "xyz")
PIECES = [text.encode() for text in _TEXTS] + [b"\xe2", b"\x82", b"\xac"]  # the last three spell the euro sign
_PHRASES = ([0, 1, 2], [4, 5, 6, 3], [8, 7, 10], [15, 16, 17], [14, 16, 17], [9, 7, 1], [20, 21, 22], [18, 19, 13, 11])

TRUNCATION_CHAINS = """
top_k(1); top_k(7); top_k(280); top_p(0); top_p(0.3); top_p(0.9); top_p(0.2, min_keep=6); min_p(0.02); min_p(0.4)
min_p(0.9, min_keep=5); typical(0.2); typical(0.8); typical(0.05, min_keep=9); top_n_sigma(0.7); top_n_sigma(2)
temperature(0); greedy; xtc(1, 0.03); xtc(1, 0.6); top_k(6) | xtc(1, 0.03, min_keep=4); top_k(6) | xtc(1, 0)
top_k(40) | top_p(0.95) | min_p(0.05) | temperature(0.8); top_k(60) | dynamic_temperature(1, 0.7, 1.5)
top_k(30) | xtc(1, 0.04) | top_p(0.8) | temperature(1.3); top_k(30) | xtc(0, 0.04) | top_p(0.8) | temperature(1.3)
"""
RESHAPING_CHAINS = """
temperature(0.6); temperature(2.5); dynamic_temperature(1, 0.5); dynamic_temperature(0.4, 0.9, 0.5)
dynamic_temperature(0.7); logit_bias({3: 6, 17: -2.5, 300: 9, 5: -inf})
"""
STATEFUL_CHAINS = """
mirostat(5, 0.1); mirostat(3, 0.5, m=20); temperature(0.8) | mirostat(4, 0.2); mirostat_v2(5, 0.1); mirostat_v2(2, 0.6)
temperature(1.4) | mirostat_v2(4, 1); min_p(0.05) | adaptive_p(0.3); top_k(12) | adaptive_p(0.6, 0.5)
top_k(8) | adaptive_p(0, 0)
"""
PENALTY_CHAINS = r"""
penalties(1.3); penalties(0.8, last_n=5); penalties(1.1, 0.2, 0.4, 16); penalties(1, -0.05, -0.3, 64)
penalties(2, last_n=0); dry(0.8); dry(0.8, breakers=[]); dry(2, 1.1, 1, 24); dry(0.5, 1, 3); dry(0.01, 900, breakers=[])
dry(1, last_n=0); dry(0.8, breakers=["#->", "\nQ:"]); dry(0.8, breakers=["\nQ", "y", "bc a"]); dry(0.8, breakers=["€"])
penalties(1.1, last_n=32) | dry(0.8) | top_k(10) | min_p(0.02) | temperature(0.8)
"""
DEFECTS = {
    "typical after a mask": "top_n_sigma(2) | typical(0.5)",
    "dynamic temperature after a mask": "top_n_sigma(1.5) | dynamic_temperature(1, 0.8)",
    "mirostat overflow": "mirostat(100, 0.1)",
}
FREQUENCY_CHAINS = (
    "xtc(0.3, 0.15) | top_k(2)",
    "xtc(0.5, 0.15) | mirostat_v2(1.3, 1)",
    "xtc(0.5, 0.15) | mirostat(1.3, 1)",
)
FREQUENCY_PROBS, FREQUENCY_SEQUENCE_LENGTH, FREQUENCY_SAMPLE_COUNT = [0.5, 0.25, 0.16, 0.06, 0.03], 3, 50_000


class RecordedRun(NamedTuple):
    chain: str
    logits: str
    steps: int
    prompt: tuple[int, ...] = ()
    defect: str | None = None  # recorded without pruning, to show the defect


def split_chains(chains: str) -> list[str]:
    return [text.strip() for line in chains.strip().splitlines() for text in line.split(";")]


def build_logit_sets() -> dict[str, NDArray[np.float32]]:
    random = np.random.default_rng(0)

    def make_zipf_logits(size: int, slope: float, offset: float) -> NDArray[np.float64]:
        return random.permutation(offset - slope * np.log(np.arange(1, size + 1)) + random.normal(0, 0.2, size))

    shapes = [(0.8, 0), (1.1, 12), (1.5, -20), (2.2, 5), (1.3, 3)]
    sets: dict[str, Any] = {
        "zipf": [make_zipf_logits(320, slope, offset) for slope, offset in shapes],
        "text": random.normal(0, 1.5, (7, len(PIECES))),
    }
    for name, (model, prompt) in REAL_PROMPTS.items():
        with torch.no_grad():
            ids = AutoTokenizer.from_pretrained(model)(prompt, return_tensors="pt").input_ids
            sets[name] = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)(ids).logits[:, -1].numpy()
    return {name: np.array(rows, dtype=np.float32) for name, rows in sets.items()}


def generate_chain(random: Random) -> str:
    def sample_value(low: float, high: float) -> float:
        return round(random.uniform(low, high), 3)

    min_keep = random.choice([1, 1, 3, 8])
    stages = [
        f"top_k({random.randint(2, 300)})",
        f"top_p({sample_value(0.3, 0.99)}, {min_keep})",
        f"min_p({sample_value(0.002, 0.3)}, {min_keep})",
        f"typical({sample_value(0.3, 0.99)}, {min_keep})",
        f"top_n_sigma({sample_value(1, 4)})",
        f"xtc(1, {sample_value(0.01, 0.2)}, {min_keep})",
        f"temperature({sample_value(0.6, 2)})",
        f"dynamic_temperature({sample_value(1, 1.5)}, {sample_value(0.1, 0.4)}, {sample_value(0.5, 2)})",
        f"penalties({sample_value(0.9, 1.5)}, {sample_value(0, 0.5)}, {sample_value(0, 0.5)}, {random.randint(1, 40)})",
    ]
    return " | ".join(random.sample(stages, random.randint(2, 5)))


def iter_runs() -> Iterator[RecordedRun]:
    random = Random(0)
    yield from (
        RecordedRun(chain, "zipf", 5) for chain in split_chains(TRUNCATION_CHAINS) + split_chains(RESHAPING_CHAINS)
    )
    yield from (RecordedRun(chain, name, 1) for name in REAL_PROMPTS for chain in split_chains(TRUNCATION_CHAINS))
    yield from (RecordedRun(chain, "zipf", 80) for chain in split_chains(STATEFUL_CHAINS))
    yield from (RecordedRun(chain, name, 12) for name in REAL_PROMPTS for chain in ("mirostat(4)", "mirostat_v2(5)"))
    yield from (
        RecordedRun(generate_chain(random), "zipf", 5, tuple(random.choices(range(320), k=30))) for _ in range(60)
    )
    for chain in split_chains(PENALTY_CHAINS):
        yield RecordedRun(chain, "text", 150, (0, 1, 2, 0, 1))
    for defect, chain in DEFECTS.items():
        yield RecordedRun(chain, "zipf", 5, defect=defect)
        if defect != "mirostat overflow":
            yield RecordedRun(chain, "zipf", 5)


def generate_repetitive_tokens(length: int) -> list[int]:
    """Return `length` tokens with repeats of many lengths and every kind of DRY breaker, which are rarely sampled."""
    random, tokens = Random(1), [token for phrase in _PHRASES for token in phrase]
    while len(tokens) < length:
        start = random.randrange(len(tokens))
        tokens += tokens[start : start + random.randint(3, 30)] + random.choice(_PHRASES)
    return tokens[:length]


def record_run(
    library: LlamaLibrary, vocab: int, run: RecordedRun, rows: NDArray[np.float32]
) -> tuple[list[int], NDArray[np.float32]]:
    stages, tokens, changes = Chain.parse(run.chain).stages, [], []
    forced = generate_repetitive_tokens(run.steps) if run.logits == "text" else None
    with closing(LlamaSampler(library, stages, rows.shape[1], vocab=vocab, prune=not run.defect)) as sampler:
        sampler.accept(run.prompt)
        for step in range(run.steps):
            drawn = sampler.sample(row := rows[step % len(rows)])
            change = sampler.get_final_logits() - row
            if stages[-1].name == "greedy":  # llama.cpp's greedy selects a token without modifying the list
                change[np.arange(len(row)) != drawn] = -np.inf
            tokens.append(forced[step] if forced else drawn)
            changes.append(change)
            sampler.accept(tokens[-1:])
    return tokens, np.stack(changes)


def count_sequences(library: LlamaLibrary, chain: str) -> dict[str, int]:
    """Count how often llama.cpp samples each short token sequence under `chain`, over many seeds."""
    stages, row, counts = Chain.parse(chain).stages, np.log(FREQUENCY_PROBS, dtype=np.float32), Counter[str]()
    for seed in range(FREQUENCY_SAMPLE_COUNT):
        with closing(LlamaSampler(library, stages, len(row), seed=seed)) as sampler:
            counts["".join(str(sampler.sample(row)) for _ in range(FREQUENCY_SEQUENCE_LENGTH))] += 1
    return dict(sorted(counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path, help="the shared library, libllama.so")
    parser.add_argument("--build", required=True, help="its build number, for the record")
    arguments = parser.parse_args()
    library, sets = LlamaLibrary(arguments.library), build_logit_sets()
    vocab, entries, changes = library.load_vocabulary(PIECES), [], []
    for run in iter_runs():
        tokens, change = record_run(library, vocab, run, sets[run.logits])
        entries.append(run._asdict() | {"tokens": tokens})
        changes.append(change.ravel())
    header = {"build": arguments.build, "pieces": [piece.hex() for piece in PIECES], "tally_probs": FREQUENCY_PROBS}
    lines = [header | {"tallies": {chain: count_sequences(library, chain) for chain in FREQUENCY_CHAINS}}, *entries]
    FIXTURE.with_suffix(".json").write_text("[\n" + ",\n".join(map(json.dumps, lines)) + "\n]\n")
    np.savez_compressed(FIXTURE.with_suffix(".npz"), allow_pickle=False, changes=np.concatenate(changes), **sets)
    print(f"Recorded {len(entries)} runs, {sum(run.steps for run in iter_runs())} steps.")


if __name__ == "__main__":
    main()
