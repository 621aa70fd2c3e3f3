"""Short headings for chains that are shown together, abbreviated so that their differences stay visible."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from samplerlab.analysis.views.formatting import truncate_text

_PREFIX_LENGTH, _CONTEXT_LENGTH, _MIN_SUFFIX_LENGTH = 24, 36, 12
_SEPARATOR = " | "


def abbreviate_chains(texts: Sequence[str], max_length: int = 90) -> list[str]:
    """Abbreviate each of `texts` to about `max_length` characters. Texts that differ get headings that differ."""
    offsets = _find_difference_offsets(texts)
    return [_abbreviate_text(text, offsets[text], max_length) for text in texts]


def _find_difference_offsets(texts: Sequence[str]) -> dict[str, list[int]]:
    """Map each of `texts` to the ascending offsets at which it first differs from one of the others."""
    offsets, groups = defaultdict(list), [set(texts)]
    while groups:
        if len(group := groups.pop()) > 1:
            first, last = min(group), max(group)  # their common prefix is that of the whole group
            offset = next(index for index in count() if first[index : index + 1] != last[index])
            subgroups = defaultdict(set)
            for text in group:
                offsets[text].append(offset)
                subgroups[text[offset : offset + 1]].add(text)
            groups += subgroups.values()
    return offsets


def _abbreviate_text(text: str, offsets: list[int], max_length: int) -> str:
    """Keep a prefix of `text` and the context before each of `offsets`.

    What remains of `max_length` is divided evenly among the suffixes that follow the offsets.
    """
    if len(text) <= max_length or not offsets:
        return truncate_text(text, max_length)
    spans = [(0, _PREFIX_LENGTH), *((_find_context_start(text, offset), offset) for offset in offsets)]
    context_length = len({index for start, end in spans for index in range(start, end)})
    suffix_length = max(_MIN_SUFFIX_LENGTH, (max_length - context_length) // len(offsets) - 2)
    heading, previous_end = text[:_PREFIX_LENGTH], _PREFIX_LENGTH
    for start, offset in spans[1:]:
        heading += "…" * (start > previous_end) + text[max(start, previous_end) : offset + suffix_length]
        previous_end = max(previous_end, offset + suffix_length)
    return heading + "…" * (previous_end < len(text))


def _find_context_start(text: str, offset: int) -> int:
    """Return the start of `offset`'s context: the preceding stage separator if it is close, else a word boundary."""
    earliest = max(0, offset - _CONTEXT_LENGTH)
    if (separator := text.rfind(_SEPARATOR, earliest, offset)) >= 0:
        return separator
    return earliest + space.start() if (space := re.search(" ", text[earliest:offset])) else earliest
