"""Detects when Mirostat's mean surprisal misses tau, as it does when the model's entropy is below tau."""

from collections.abc import Iterable, Mapping

import numpy as np

_MIN_ERROR_BITS, _MIN_STEP_COUNT = 0.5, 20


def describe_missed_target(name: str, parameters: Mapping[str, float], mu_histories: Iterable[np.ndarray]) -> list[str]:
    """Return one sentence about chain `name` if its mean surprisal misses tau, and otherwise an empty list.

    `parameters` holds the stage's `tau` and `eta`, and `mu_histories` the mu at each step of each text. Each step
    changes mu by `eta * (tau - surprisal)`, so the total change in mu determines the mean surprisal.
    """
    histories = [mu for mu in mu_histories if len(mu) > 1 and not np.isnan(mu[0])]
    step_count = sum(len(mu) - 1 for mu in histories)
    if step_count < _MIN_STEP_COUNT or not parameters.get("eta") or "tau" not in parameters:
        return []
    tau = parameters["tau"]
    mean_surprisal = tau - sum(float(mu[-1] - mu[0]) for mu in histories) / parameters["eta"] / step_count
    if abs(mean_surprisal - tau) < _MIN_ERROR_BITS:
        return []
    verb, drift = ("falls short of", "rises") if mean_surprisal < tau else ("overshoots", "falls")
    return [
        f"In {name}, Mirostat {verb} its target: {mean_surprisal:.1f} bits per token with tau = {tau:g}, so mu {drift}."
    ]
