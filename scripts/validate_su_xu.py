"""Diversity and MAUVE of Su and Xu's texts (arXiv 2211.10797), beside the figures that they published.

python scripts/validate_su_xu.py TEXTS.jsonl --cache DIRECTORY

Each line of the file has a WikiText continuation under "human" and GPT-2 XL's contrastive search under
"contrastive_0". Features are cached in batches, so an interrupted run resumes.
"""

import argparse
from pathlib import Path

import numpy as np

from samplerlab.analysis.metrics.api import text_metrics
from samplerlab.analysis.metrics.features import FeatureExtractor
from samplerlab.analysis.metrics.mauve import compute_mauve
from samplerlab.analysis.prompts.api import read_texts

PUBLISHED_DIVERSITY = {"human": 92.98, "contrastive_0": 89.35}
PUBLISHED_MAUVE = 77.97
MAX_TOKENS, BATCH_SIZE = 128, 64


def load_cached_features(extractor: FeatureExtractor, texts: list[str], stem: Path) -> np.ndarray:
    batches = []
    for start in range(0, len(texts), BATCH_SIZE):
        if not (file := stem.with_name(f"{stem.name}-{start}.npy")).exists():
            np.save(file, extractor(texts[start : start + BATCH_SIZE], MAX_TOKENS))
        batches.append(np.load(file))
    return np.vstack(batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--cache", type=Path, help="a directory for MAUVE's features; without it MAUVE is skipped")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    texts_by_column = {
        key: list(read_texts(arguments.texts, column=key).generations["text"]) for key in PUBLISHED_DIVERSITY
    }
    for key, texts in texts_by_column.items():
        diversity = 100 * text_metrics(texts)["diversity"]
        truncated_diversity = 100 * text_metrics(" ".join(text.split()[:-1]) for text in texts)["diversity"]
        print(
            f"Diversity of {key}: {diversity:.3f}, or {truncated_diversity:.3f} without each text's last "
            f"n-gram, which their code skips; published {PUBLISHED_DIVERSITY[key]}"
        )
    if arguments.cache is None:
        return
    arguments.cache.mkdir(parents=True, exist_ok=True)
    extractor = FeatureExtractor()
    lengths = [
        [len(ids) for ids in extractor.tokenizer(texts, verbose=False).input_ids] for texts in texts_by_column.values()
    ]
    full_length_indices = np.flatnonzero(np.min(lengths, axis=0) >= MAX_TOKENS)
    p, q = (
        load_cached_features(extractor, [texts[i] for i in full_length_indices], arguments.cache / key)
        for key, texts in texts_by_column.items()
    )
    scores = 100 * np.array([compute_mauve(p, q, seed) for seed in range(arguments.seeds)])
    print(
        f"MAUVE on {len(full_length_indices)} pairs, {len(scores)} seeds: mean {scores.mean():.2f}, "
        f"sd {scores.std(ddof=1):.2f}, from {scores.min():.2f} to {scores.max():.2f}; published {PUBLISHED_MAUVE}"
    )


if __name__ == "__main__":
    main()
