"""Check the stages against a JSON file of test vectors taken from llama.cpp's tests/test-sampling.cpp.

Its "cases" each give a sampler, params, input_probs, history and derived_dense_probs. Its "chains" each give n_vocab,
an order of stages with their settings, and derived_kept_count_after_each_stage, for the logits ln 0, ln 1, ln 2, ...
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.parsing.chain_text import find_stage

TOLERANCE = 1e-5
_PARAMETER_NAMES = {"temp": "t", "allowed_length": "allowed"}


def check_stage_case(case: dict[str, Any]) -> str | None:
    settings = {_PARAMETER_NAMES.get(name, name): value for name, value in case["params"].items() if name != "seed"}
    if case["sampler"] == "xtc":
        settings["probability"] = 1  # the vector records the truncated branch, not the mixture
    if case["sampler"] == "min_p":
        settings["p"] = min(settings["p"], 1)  # llama-server clamps p, whereas min_p rejects p > 1
    chain = Chain([find_stage(case["sampler"])(**settings)])
    probs = chain.start(case["history"]).probs(np.log(case["input_probs"]))
    if np.allclose(probs, case["derived_dense_probs"], rtol=0, atol=TOLERANCE):
        return None
    return f"{case['id']}: {chain} gave {probs.tolist()}, not {case['derived_dense_probs']}"


def check_chain_case(case: dict[str, Any]) -> str | None:
    chain = Chain(find_stage(name)(case[name]) for name in case["order"])
    counts = [effect.survivors for effect in chain.trace(torch.arange(case["n_vocab"]).log()).effects]
    # Token 0 has probability 0. llama.cpp counts it until a stage removes it, whereas a trace never counts it.
    expected = [min(count, case["n_vocab"] - 1) for count in case["derived_kept_count_after_each_stage"]]
    return None if counts == expected else f"{chain} kept {counts}, not {expected}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    vectors, failed = json.loads(parser.parse_args().file.read_text()), False
    for group, check in (("cases", check_stage_case), ("chains", check_chain_case)):
        mismatches = [mismatch for case in vectors[group] if (mismatch := check(case))]
        print(*mismatches, f"{len(vectors[group]) - len(mismatches)} of {len(vectors[group])} {group} agree.", sep="\n")
        failed |= bool(mismatches)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
