"""Detects repetition loops: a passage repeated exactly, or with a word or a number changed in each copy.

Lengths are in UTF-8 bytes, so detection needs neither a tokenizer nor spaces, and works wherever a text is truncated.
"""

import re
from collections import Counter

import numpy as np

from samplerlab.analysis.metrics.words import encode_utf8, split_words

# Repeated bytes after the first copy of a passage. An English word has about 5 bytes, and a Chinese character 3.
_MIN_TRAILING_REPEAT_BYTES = 32  # for two complete copies at the end of the text
_MIN_REPEAT_BYTES = 100  # for three complete copies anywhere, or an incomplete second copy at the end
_MAX_PERIOD_BYTES = 2000
# Their sum is at most _MIN_TRAILING_REPEAT_BYTES, so every repeat of that length contains a probe.
_PROBE_BYTES, _PROBE_STRIDE = 20, 12
_LIST_NUMBER = re.compile(rb"(?m)^([ \t]*)\d+(?=[.)] |[.)]?\Z)")

_WINDOW_BYTES = 150
_MIN_REPEATED_FRACTION = 0.8  # of a window's bytes
_LOOKBACK_WORDS = 120


def has_loop(text: str) -> bool:
    return _has_exact_loop(text) or _has_approximate_loop(text)


def _has_approximate_loop(text: str) -> bool:
    """Return whether a window of `text` is mostly repeated trigrams, as in "He won in 1961. He won in 1962."

    A trigram counts as repeated if it occurs twice in the preceding _LOOKBACK_WORDS words.
    """
    words = split_words(text)
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    if max(Counter(trigrams).values(), default=0) < 3:
        return False
    word_mask = np.zeros(len(words), dtype=bool)
    indices_by_trigram: dict[tuple[str, ...], list[int]] = {}
    for index, trigram in enumerate(trigrams):
        previous_indices = indices_by_trigram.setdefault(trigram, [])
        if len(previous_indices) > 1 and index - previous_indices[-2] <= _LOOKBACK_WORDS:
            word_mask[index : index + 3] = True
        previous_indices.append(index)
    byte_mask = word_mask.repeat([len(encode_utf8(word)) + word.isascii() for word in words])  # + 1 for the space
    return bool(np.convolve(byte_mask, np.ones(_WINDOW_BYTES)).max() >= _MIN_REPEATED_FRACTION * _WINDOW_BYTES)


def _has_exact_loop(text: str) -> bool:
    """Return whether `text` has a periodic span above the length thresholds.

    The distance from a short probe to its previous occurrence is a candidate period. The match is then extended in both
    directions.
    """
    data = encode_utf8(text.rstrip("\ufffd"))  # truncation can split a character
    data = _LIST_NUMBER.sub(rb"\1#", data)  # list items that differ only in their numbers count as copies
    text_end = len(data.rstrip())
    end_by_period: dict[int, int] = {}  # the end of the last repeat found with each period
    for offset in range(1, len(data) - _PROBE_BYTES + 1, _PROBE_STRIDE):
        probe = data[offset : offset + _PROBE_BYTES]
        previous_offset = data.rfind(probe, max(0, offset - _MAX_PERIOD_BYTES), offset + _PROBE_BYTES - 1)
        if previous_offset < 0 or end_by_period.get(period := offset - previous_offset, 0) > offset:
            continue
        start, end = offset, offset + _PROBE_BYTES
        while start > period and data[start - 1] == data[start - 1 - period]:
            start -= 1
        while end < len(data) and data[end] == data[end - period]:
            end += 1
        end_by_period[period], repeated_bytes = end, end - start
        if repeated_bytes >= max(_MIN_REPEAT_BYTES, 2 * period):
            return True
        if end >= text_end and repeated_bytes >= min(max(_MIN_TRAILING_REPEAT_BYTES, period), _MIN_REPEAT_BYTES):
            return True
    return False
