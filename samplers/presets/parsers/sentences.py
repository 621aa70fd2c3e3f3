"""Turns Markdown or HTML into sentences, in which each setting has a full name and its value follows it."""

import re
from collections.abc import Iterator

from samplerlab.samplers.presets.parsers.setting_names import NAME_PATTERN, find_canonical_name, is_sampling_name

NUMBER_PATTERN = r"-?(?:\d+(?:,\d{3})+(?![\d.])|\d*\.\d+|\d+,\d+|\d+)(?:e-?\d+)?"
_LINK_WORDS = "of|to|is|at|be|should|set|value|parameter|setting|around|about|a|the|within|in|range|from|between"
# Matches the text between a setting's name and its value.
LINK_PATTERN = rf"""(?:\s++|\([^()\d\n]{{1,30}}\)|[=:≈~→("']|->|[-–—](?= )|\b(?:{_LINK_WORDS})\b){{0,20}}+"""
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)|~~[^~\n]+~~|(?:^|(?<=\s))(?:#|//)[^\n]*|^;[^\n]*", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?;。])\s+(?=[^\sa-z\d])")
# Sampler name -> the parameter names that are commonly written without the sampler's prefix.
_PARAMETER_NAMES = {
    "dry": r"multiplier|base|allowed[ _]length",
    "xtc": r"threshold|probability",
    "mirostat": r"mode|tau|eta",
}
_DRY_KEYS = ("dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n")
_DRY_VALUES = re.compile(
    r"\b(?:DRY|[Dd]ry(?= *[:=]))[ :=(]*+((?:\d*\.\d+|0\b)(?: *[/,] *\d[\d.]*+(?! *[A-Za-z])){0,3})"
)
_ABBREVIATIONS = {
    r"rep\.? pen\b\.?|(?<![\w-])repetition(?= *[:=])": "rep_pen",
    r"(?<!label )smoothing(?=[ :=]+0)": "smoothing_factor",
}
_DISABLED_VALUES = {"top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1, "repetition_penalty": 1}
_DISABLED = re.compile(rf"\b({NAME_PATTERN}){LINK_PATTERN}(?:off|disabled?|none)\b", re.IGNORECASE)
# A value on a later line than its name. It is not a list's ordinal, nor the value of the name that follows it.
_WRAPPED_VALUE = re.compile(
    rf"\b(?:{NAME_PATTERN})\b{LINK_PATTERN}(?!\d+[.)] )(?>{NUMBER_PATTERN})"
    rf"(?! +(?:{NAME_PATTERN})\b(?!{LINK_PATTERN}[\d.]))",
    re.IGNORECASE,
)


def split_sentences(text: str) -> Iterator[tuple[int, str, bool]]:
    """Yield (line, sentence, is_heading) for `text`, without comments and emphasis.

    Tables are converted to sentences.
    """
    headings = {n: m[1] for n, line in enumerate(text.split("\n"), 1) if (m := re.match(r"#+ (.*)", line))}
    text = _COMMENT.sub(lambda match: "\n" * match[0].count("\n"), text)
    text = re.sub(r"</(?:li|p|div|tr)>|<br ?/?>", "; ", re.sub(r"</t[dh]>", " ", text))
    text = re.sub(r"</?[a-z]\w{0,9}(?: [^<>\n]{0,300})?>|[*`$]", "", text)
    text = _expand_short_names(text.translate({0xFF1A: ":", 0xFF1D: "=", 0xFF0C: ",", 0xA0: " "}))
    text = _WRAPPED_VALUE.sub(_join_lines, text)
    rows: list[tuple[int, list[str]]] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line.strip().startswith("|"):
            if not re.fullmatch(r"[\s|:-]+", line):
                rows.append((number, [cell.strip() for cell in line.strip().strip("|").split("|")]))
            continue
        yield from ((row_number, sentence, False) for row_number, sentence in _convert_table(rows))
        rows = []
        if number in headings:
            yield number, headings[number], True
        yield from ((number, sentence.strip(), False) for sentence in _SENTENCE_END.split(line) if sentence.strip())


def _expand_short_names(text: str) -> str:
    """Expand the shorthand in `text`, such as `DRY 0.8/1.75/2` or `DRY: multiplier 0.8`, to full setting names."""
    for sampler, names in _PARAMETER_NAMES.items():
        parameter = re.compile(rf"(?:{sampler}[ _-])?\b({names})\b(?={LINK_PATTERN}[\d.])", re.IGNORECASE)
        passage = rf"(?i)\b{sampler}(?:\b|_)(?:[^\n]|\n(?!\n\n|#)){{0,200}}"
        text = re.sub(passage, lambda match: parameter.sub(rf"{sampler}_\1", match[0]), text)  # noqa: B023
    for abbreviation, name in _ABBREVIATIONS.items():
        text = re.sub(abbreviation, name, text, flags=re.IGNORECASE)
    return _DISABLED.sub(_format_disabled_value, _DRY_VALUES.sub(_format_dry_values, text))


def _format_dry_values(match: re.Match[str]) -> str:
    values = re.findall(r"\d*\.\d+|\d+", match[1])
    return ", ".join(f"{key}={value}" for key, value in zip(_DRY_KEYS, values, strict=False))


def _format_disabled_value(match: re.Match[str]) -> str:
    name = find_canonical_name(match[1]) or ""
    return f"{name}={_DISABLED_VALUES[name]}" if name in _DISABLED_VALUES and "\n" not in match[0] else match[0]


def _join_lines(match: re.Match[str]) -> str:
    """Move the line breaks in `match` to its end, which preserves later line numbers.

    A new list item is left unchanged.
    """
    if re.search(r"\n *-", match[0]):
        return match[0]
    return match[0].replace("\n", " ") + "\n" * match[0].count("\n")


def _convert_table(rows: list[tuple[int, list[str]]]) -> Iterator[tuple[int, str]]:
    """Yield one sentence per row of `rows` if the header names settings, else one per column."""
    if not rows:
        return
    cells = [row for _, row in rows]
    if not any(map(is_sampling_name, cells[0])) or (len(cells[0]) > 1 and re.fullmatch(NUMBER_PATTERN, cells[0][1])):
        cells = [list(column) for column in zip(*cells, strict=False)]
    names, *records = cells
    for record in records:
        pairs = [f"{name}={value}" for name, value in zip(names, record, strict=False) if find_canonical_name(name)]
        yield rows[0][0], ", ".join([record[0] if not find_canonical_name(names[0]) else "", *pairs])
