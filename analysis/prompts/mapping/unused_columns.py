"""Rejects a file in which a column without a role could be part of the question."""

import re
from collections.abc import Sequence
from typing import Any

from samplerlab.analysis.prompts.mapping.columns import CHAT_NAMES, PROMPT_FILE_COLUMNS, format_names, normalize_name
from samplerlab.analysis.prompts.mapping.layout import ColumnLayout, Fields, is_contained
from samplerlab.analysis.prompts.values import is_blank, is_list, parse_cell

# A word in a column's name that marks metadata, or text that belongs with the answer.
_METADATA_WORD = re.compile(
    r"(?i)(?:ids?|idx|index|name|title|type|categor\w+|(?:sub)?(?:domain|field)|subject|topics?|cluster|tags?|keywords?|"
    r"source|src|urls?|link|meta\w*|notes?|comments?|remarks?|author|date|license|canary|difficulty|skills?|"
    r"revis\w+|validat\w+|feedback|kwargs|params?|config|settings?|tests?|rubrics?|criteria|checklist|labels?|"
    r"paraphrases?|variants?|"
    r"answers?|solutions?|explanation|exp|rationale|reasoning|cot|steps?|decomposition|supporting|equation|formula|"
    r"targets?|gt|gold|references?|responses?|outputs?|completions?|generations?|pred\w*|chosen|rejected)"
)
_OTHER_ROLE_NAMES = frozenset(
    (*PROMPT_FILE_COLUMNS["reference"], *PROMPT_FILE_COLUMNS["answer"], *PROMPT_FILE_COLUMNS["tools"])
)
_PROSE_OR_CODE = re.compile(r"(?:\S+\s+){3}\S|\w\(|\w ?= ?\w|\S\s*\n\s*\S|[\u3040-\u9fff]{8}")
_SAMPLE_ROW_COUNT, _SAMPLE_CHARACTER_COUNT = 200, 200


def check_unused_columns(layout: ColumnLayout, names: Sequence[str], records: Sequence[Fields]) -> None:
    """Raise ValueError if a column of `names` that `layout` does not use could be part of the question."""
    prompt, used = layout.roles["prompt"], set(layout.used_columns)
    is_continuation = normalize_name(layout.roles.get("reference", "")) in ("human", "humantext", "continuation")
    if is_continuation or "chat" in layout.roles or normalize_name(prompt) in CHAT_NAMES:  # the prompt is complete
        return
    records = records[:_SAMPLE_ROW_COUNT]
    ambiguous = [
        name
        for name in names
        if name not in used
        and _is_unknown_name(name)
        and (_has_text(records, name) or _is_distinguishing_column(records, name, layout))
        and not is_contained(records, name, prompt)
        and not is_contained(records, prompt, name)
    ]
    if ambiguous:
        fields = [
            *layout.leading_columns,
            ambiguous[0],
            prompt,
            *layout.trailing_columns,
            *(["choices"] if layout.choice_columns else []),
        ]
        template = r"\n".join(f"{{{name[:40]}}}" for name in fields[:8])
        raise ValueError(
            f"the text in {format_names(ambiguous)} could be part of the question. To include it, give a prompt "
            f'template such as "{template}". To leave it out, set the prompt column to {prompt[:40]!r}'
        )


def _is_unknown_name(name: str) -> bool:
    words = re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+", name[:200])
    return (
        bool(words) and normalize_name(name) not in _OTHER_ROLE_NAMES and not any(map(_METADATA_WORD.fullmatch, words))
    )


def _has_text(records: Sequence[Fields], name: str) -> bool:
    """Return whether at least half of the values in column `name` are prose, code, or a list of strings."""
    values = [parse_cell(record[name]) for record in records if not is_blank(record.get(name))]
    return bool(values) and 2 * sum(map(_is_text, values)) >= len(values)


def _is_text(value: Any) -> bool:
    if is_list(value):
        return (len(value) > 1 and isinstance(value[0], str)) or any(_is_text(str(item)) for item in value[:1])
    return isinstance(value, str) and bool(_PROSE_OR_CODE.search(value[:_SAMPLE_CHARACTER_COUNT]))


def _is_distinguishing_column(records: Sequence[Fields], name: str, layout: ColumnLayout) -> bool:
    """Return whether all `records` have the same prompt but different answers, which column `name` determines."""

    def count_distinct(*columns: str) -> int:
        return len({tuple(str(record.get(column)) for column in columns) for record in records})

    if (answer := layout.roles.get("answer")) is None:
        return False
    question_count = count_distinct(
        layout.roles["prompt"], *layout.leading_columns, *layout.trailing_columns, *layout.choice_columns
    )
    return question_count == 1 < count_distinct(answer) <= count_distinct(name) == count_distinct(name, answer)
