"""Generates seeded chains from the stages that an engine supports, and measures the distance between two chains."""

from random import Random

import numpy as np
from toy_vocabulary import build_toy_vocabulary

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.engines.registry import EXPORT_PROFILES
from samplerlab.samplers.presets.exporter.api import get_export_forms

EXPORT_TARGETS = [(engine, form) for engine in EXPORT_PROFILES for form in get_export_forms(engine)]
_STAGES = [
    *("temperature([0, 0.2, 0.7, 0.7, 1.3, 1.3, 2.5])", "temperature([0.6, 1.6])"),
    *("top_k([1, 5, 40, 600])", "top_k([12, 80])", "top_p([0.5, 0.9], min_keep=[1, 1, 1, 0, 7])"),
    *("min_p([0.02, 0.2], min_keep=[1, 1, 1, 7])", "typical([0.4, 0.9], min_keep=[1, 1, 7])", "top_n_sigma([1, 2.5])"),
    *("top_a(0.3)", "tail_free(0.9)", "epsilon([0.0003, 0.02])", "eta(0.002)", "top_h(0.6)", "no_repeat_ngram([2, 3])"),
    *("xtc(1, [0.03, 0.1], min_keep=[1, 1, 4])", "smoothing(0.3, [1, 1.5, 5])", "ignore_eos"),
    "dynamic_temperature([0.4, 1.1], [0, 0.6], [1, 2])",
    "penalties(repeat=[0.9, 1.3], last_n=[-1, -1, 64, 4, 0])",
    "penalties([1, 1.2], [0, 0.4], [0.7, -0.5], last_n=[-1, 64, 5], count_prompt=[true, false])",
    "dry([0.8, 3], [1.75, 2.5], [1, 2], last_n=[-1, 64, 9])",
    *('dry(2, allowed=1, breakers=["at"])', 'dry(2, allowed=1, breakers=["\\n", " on"])', "dry(2, breakers=[])"),
    *("logit_bias({133: 2.5, 138: -1})", "logit_bias({140: -inf, 7: 4})", "logit_bias({9: -100})", "ban([138, 30])"),
    *('logit_bias({"cat": 3})', 'ban(["cat"])', "~top_k(3)"),
]
_SELECTION_STAGES = ["greedy", "mirostat(4, 0.2)", "mirostat_v2([3, 6], 0.3)", "adaptive_p([0, 0.3], [0.5, 0.9])"]
_GRIDS = {text: Chain.grid(text) for text in (*_STAGES, *_SELECTION_STAGES)}


def generate_random_chains(engine, count, seed=0):
    random, stage_order = Random(f"{engine} {seed}"), EXPORT_PROFILES[engine].stage_order

    def sample_stages(texts, size):
        usable = [text for text in texts if _GRIDS[text][0].stages[0].name in stage_order]
        return [random.choice(_GRIDS[text]).stages[0] for text in random.choices(usable, k=size)]

    for _ in range(count):
        stages = sample_stages(_STAGES, random.randint(0, 5))
        if random.random() < 0.6:  # otherwise few exports to an engine with a fixed order would be lossless
            stages.sort(
                key=lambda stage: stage_order.index(stage.name) + (stage.name == "temperature") * random.randint(-9, 9)
            )
        yield Chain(stages + sample_stages(_SELECTION_STAGES, random.random() < 0.25))


def compute_total_variation(first, second):
    return float(np.abs(np.asarray(first, dtype=float) - np.asarray(second, dtype=float)).sum() / 2)


def compute_chain_distance(first, second, step_count=4):
    """Return the maximum total variation distance of `first` and `second` over `step_count` steps after a repetitive
    prompt.
    """
    random, vocab = np.random.default_rng(0), build_toy_vocabulary()
    prompt = [133, 138, 140, 11, 13, 133, 138, 9, 7, 30, 0] * 7 + [133, 138]
    sequences, max_distance = [Chain.parse(str(chain)).start(prompt, vocab=vocab) for chain in (first, second)], 0.0
    for _ in range(step_count):
        logits = (2 * random.standard_normal(len(vocab))).astype(np.float32)
        logits[prompt] += 3
        max_distance = max(max_distance, compute_total_variation(*(sequence.probs(logits) for sequence in sequences)))
        token = sequences[0].sample(logits)
        for sequence in sequences:
            sequence.accept(token, logits)
    return max_distance
