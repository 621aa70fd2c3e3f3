"""Detects gibberish as a window of tokens with high mean surprisal under the model."""

from math import nan

import numpy as np

WINDOW_TOKENS = 24
SURPRISAL_THRESHOLD_BITS = 10.0  # mean per token over the window
_MIN_TOKENS = 12  # in a shorter text, one or two rare names can exceed the threshold


def is_gibberish(surprisal: np.ndarray) -> bool:
    """Return whether any window of `surprisal`, in bits per token, has a mean above SURPRISAL_THRESHOLD_BITS."""
    return compute_max_window_surprisal(surprisal) > SURPRISAL_THRESHOLD_BITS


def compute_max_window_surprisal(surprisal: np.ndarray) -> float:
    """Return the maximum moving average of `surprisal` over WINDOW_TOKENS tokens.

    A shorter text is one window, and a text of fewer than _MIN_TOKENS tokens gives NaN. NaN values are skipped.
    """
    if len(surprisal := surprisal[~np.isnan(surprisal)]) < _MIN_TOKENS:
        return nan
    window_size = min(WINDOW_TOKENS, len(surprisal))
    return float(np.convolve(surprisal, np.ones(window_size), "valid").max() / window_size)
