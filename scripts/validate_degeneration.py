"""Holtzman et al.'s ranking of decoding strategies on GPT-2, and the loop and gibberish detectors on known texts.

python scripts/validate_degeneration.py PROMPTS --human FILE[:COLUMN] ... --cache DIRECTORY

PROMPTS is a prompt file with human references. The loop detector also reads every --human file.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import samplerlab as sl
from samplerlab.analysis.metrics.gibberish import is_gibberish
from samplerlab.analysis.metrics.loops import has_loop
from samplerlab.analysis.prompts.api import read_prompts, read_texts
from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.analysis.statistics.summary import HUMAN_LABEL, summarize_generations

CHAINS = ("greedy", "top_k(40)", "top_p(0.95)", "temperature(1.0)", "temperature(1.5)")
PROMPT_COUNT, MAX_TOKENS = 24, 200
SCORED_TEXT_COUNT, SCORED_TOKENS = 40, 128  # for the gibberish detector
TRUNCATION_LENGTHS = (48, 64, 128, 200, 256)


def make_row(setting: str, index: int, text: str, ids: Sequence[int], records: np.ndarray) -> dict[str, Any]:
    keys = {"setting": setting, "prompt_index": index, "sample": 0}
    return keys | {"text": text, "token_ids": list(ids), "surprisal": records["surprisal"].copy()}


def generate_texts(model: sl.Model, prompts: PromptSet) -> pd.DataFrame:
    texts = sl.generate(model, prompts.prompts, CHAINS, max_tokens=MAX_TOKENS, min_tokens=MAX_TOKENS)
    return pd.DataFrame(
        make_row(CHAINS[t.index // len(prompts)], t.prompt_index, t.text, t.token_ids, t.records) for t in texts
    )


def score_texts(model: sl.Model, prompts: Sequence[Any], texts: Sequence[str | None], max_tokens: int) -> pd.DataFrame:
    rows = []
    for index, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
        ids = model.encoder.tokenize_text(text or "")[:max_tokens]
        rows.append(
            make_row(
                HUMAN_LABEL,
                index,
                model.vocab.decode(ids),
                ids,
                model.client.compute_logprobs(model.encode_prompt(prompt), ids),
            )
        )
    return pd.DataFrame(rows)


def has_repeated_suffix(ids: Sequence[int]) -> bool:
    """Apply Holtzman's loop rule: `ids` ends in 2 copies of a span of 3 to 90 tokens, or over 50 of a shorter one."""
    copies = {}
    for period in range(1, 91):
        count = 1
        while list(ids[-(count + 1) * period : -count * period]) == list(ids[-period:]):
            count += 1
        copies[period] = count
    period = max(copies, key=copies.__getitem__)
    return copies[period] > (1 if period >= 3 else 50)


def load_cached_table(file: Path, build_table: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if not file.exists():
        build_table().to_parquet(file)
    return pd.read_parquet(file)


def format_true_count(flags: Sequence[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--human", action="append", default=[])
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    model, prompts = sl.load_model("openai-community/gpt2"), read_prompts(arguments.prompts).take_first(PROMPT_COUNT)
    texts = load_cached_table(arguments.cache / "generated.parquet", lambda: generate_texts(model, prompts))
    human = load_cached_table(
        arguments.cache / "human.parquet", lambda: score_texts(model, prompts.prompts, prompts.references, MAX_TOKENS)
    )

    summary = summarize_generations(texts, prompts, references=human)
    table = summary.table.pivot(index="setting", columns="metric", values="value").loc[[HUMAN_LABEL, *CHAINS]]
    print(table[["perplexity", "pooled_self_bleu", "pooled_zipf", "loop_rate", "gibberish_rate"]].round(3).to_string())
    print(*summary.findings, sep="\n")

    for length in TRUNCATION_LENGTHS[:-1]:
        prefixes = [list(ids[:length]) for ids in texts["token_ids"]]
        flags = [(has_repeated_suffix(ids), has_loop(model.vocab.decode(ids))) for ids in prefixes]
        print(
            f"At {length} tokens, flagged: {format_true_count([flag for expected, flag in flags if expected])} "
            f"texts that Holtzman's rule flags, and "
            f"{format_true_count([flag for expected, flag in flags if not expected])} others"
        )
    for source in arguments.human:
        file, _, column = source.partition(":")
        full_texts = list(read_texts(file, column=column or None).generations["text"])
        encoded = [model.encoder.tokenize_text(text) for text in full_texts]
        flagged = {
            length: sum(has_loop(model.vocab.decode(ids[:length])) for ids in encoded) for length in TRUNCATION_LENGTHS
        }
        print(
            f"{Path(file).name}: {format_true_count([has_loop(text) for text in full_texts])} loop; "
            f"by truncation length in tokens: {flagged}"
        )
        rng = np.random.default_rng(0)
        sampled = [full_texts[index] for index in rng.choice(len(full_texts), SCORED_TEXT_COUNT, replace=False)]
        shuffled = [" ".join(rng.permutation(text.split())) for text in sampled[: SCORED_TEXT_COUNT // 4]]
        for name, subset in (("human", sampled), ("shuffled", shuffled)):
            build_table = partial(score_texts, model, [""] * len(subset), subset, SCORED_TOKENS)
            frame = load_cached_table(arguments.cache / f"{Path(file).stem}-{name}.parquet", build_table)
            print(
                f"  {name}: {format_true_count([is_gibberish(values) for values in frame['surprisal']])} are gibberish",
                flush=True,
            )


if __name__ == "__main__":
    main()
