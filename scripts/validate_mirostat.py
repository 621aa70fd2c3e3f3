"""GPT-2's mean surprisal under top-k, top-p and Mirostat, beside the runs in the Mirostat authors' notebook.

python scripts/validate_mirostat.py RUNS.json

The file has the notebook's "prompt", "new_tokens" and "runs", each with a "method", "value" and "mean_surprisal"
(github.com/basusourya/mirostat).
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ttest_ind

import samplerlab as sl

CHAINS = {
    "top_k": ("top_k({:.0f})", (3, 12, 48, 147, 432)),
    "top_p": ("top_p({}, drop_crossing=true)", (0.3, 0.5, 0.7, 0.8, 0.9, 1.0)),
    "mirostat_notebook": ('top_k(1000) | mirostat_v2({}, 1, feedback="before")', (0.5, 1, 2, 3, 4, 5, 6)),
}


def compute_mirostat_surprisal(text: sl.Completion, tau: float) -> float:
    """Return the mean surprisal among the top 1,000 tokens, as in the notebook.

    With eta = 1, each step lowers mu by exactly the token's surprisal minus `tau`.
    """
    return tau - float(np.diff(text.records["mu"]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--samples", type=int, default=8)
    arguments = parser.parse_args()
    notebook = json.loads(arguments.runs.read_bytes())
    published = pd.DataFrame(notebook["runs"]).groupby(["method", "value"])["mean_surprisal"]
    model, sample_count, token_count = sl.load_model("openai-community/gpt2"), arguments.samples, notebook["new_tokens"]
    print("| Chain | Notebook | Ours | Welch's p |\n|---|---|---|---|")
    for method, (chain, values) in CHAINS.items():
        is_mirostat = method == "mirostat_notebook"
        length = token_count + is_mirostat  # the last token's surprisal shows in the next one's mu
        chains = [chain.format(value) for value in values]
        texts = sl.generate(model, notebook["prompt"], chains, n=sample_count, max_tokens=length, min_tokens=length)
        for index, value in enumerate(values):
            completions = texts[index * sample_count : (index + 1) * sample_count]
            measured = np.array(
                [
                    compute_mirostat_surprisal(text, value) if is_mirostat else text.mean_surprisal
                    for text in completions
                ]
            )
            expected = published.get_group((method, value)).to_numpy()
            p = f"{ttest_ind(measured, expected, equal_var=False).pvalue:.2f}" if np.ptp(expected) else "–"
            cells = [f"{side.mean():.3f} ± {side.std(ddof=1) / len(side) ** 0.5:.3f}" for side in (expected, measured)]
            name = chains[index].replace("|", r"\|")
            print(f"| {name} | {cells[0]} | {cells[1]} | {p} |", flush=True)


if __name__ == "__main__":
    main()
