"""Finds the metrics that can color a text from a server, which reports only some of them."""

from collections.abc import Sequence

import numpy as np

from samplerlab.analysis.views.token_text import COLOR_SCALES


def list_known_color_metrics(record_arrays: Sequence[np.ndarray]) -> list[str]:
    """Return the keys of `COLOR_SCALES` for which any step record in `record_arrays` has a value."""
    return [name for name in COLOR_SCALES if any(not np.isnan(records[name]).all() for records in record_arrays)]
