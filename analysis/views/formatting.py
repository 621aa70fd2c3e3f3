"""Display formatting of numbers, labels and stop strings."""

import re
from math import isnan
from typing import SupportsFloat


def format_percent(fraction: SupportsFloat) -> str:
    """Format `fraction` as a percentage, without rounding a nonzero value to 0% or a value below 1 to 100%."""
    value = 100 * float(fraction)
    if isnan(value):
        return "–"
    if value == 0 or value > 99.9999:
        return f"{value:.0f}%"
    if value < 0.01 or value > 99.9:
        return "<0.01%" if value < 1 else ">99.9%"
    return f"{value:.2f}%" if value < 0.995 else f"{value:.1f}%"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural, as in "1,200 tokens"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def get_chain_letter(index: int) -> str:
    """Return the spreadsheet-style name of the chain at `index`: A, B, ..., Z, AA, AB, ..."""
    return (get_chain_letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def format_chain_label(chain: object) -> str:
    return str(chain) or "(no stages: plain sampling)"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def unescape_stop_string(text: str) -> str:
    r"""Decode the escapes in the stop string `text`: \n is a line break, \t a tab and \\ a backslash."""
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], "\\"), text)


def escape_stop_string(stop: str) -> str:
    return stop.replace("\\", "\\\\").replace("\n", "\\n").replace("\t", "\\t")
