"""Parses a record's expected answers and reference from the formats of public data sets."""

from collections.abc import Mapping
from typing import Any

from samplerlab.analysis.prompts.mapping.columns import normalize_name
from samplerlab.analysis.prompts.mapping.layout import ColumnLayout, Fields
from samplerlab.analysis.prompts.messages import format_message_content, is_chat, read_chat, read_content
from samplerlab.analysis.prompts.values import SerializedCell, dump_json, is_blank, is_list, parse_cell, to_text

SEPARATOR = " | "  # between accepted answers
_SPAN_KEYS = {"text", "answer_start", "answer_end"}


def read_accepted_answers(record: Fields, layout: ColumnLayout) -> list[Any]:
    """Return the accepted answers of `record` as scalars.

    A nested value is an expected JSON output and is serialized.
    """
    if layout.assertions:
        return _read_assertions(record, layout)
    if (column := layout.roles.get("answer")) is None:
        return []
    cell = record.get(column)
    value = parse_cell(cell)
    if layout.has_boolean_labels:
        value = {"1": True, "0": False, "-1": None}.get(str(value), value)
    elif normalize_name(column) == "solution" and is_list(value) and all(isinstance(step, str) for step in value):
        value = "\n".join(value)  # OlympiadBench splits one worked solution into a list
    elif (
        normalize_name(layout.roles.get("reference", "")) == "bestanswer" and normalize_name(column) == "correctanswer"
    ):
        answers = value.split(";") if isinstance(value, str) else value  # TruthfulQA's CSV
        value = [record.get(layout.roles["reference"]), *answers] if is_list(answers) else value
    answers = _unpack_answers(value)
    if isinstance(cell, SerializedCell) and not layout.choice_columns:
        is_text_list = answers is not None and (isinstance(value, Mapping) or all(isinstance(a, str) for a in answers))
        if not is_text_list:  # such as the interval [1, 2]
            return [cell]
    if answers is None:
        return [dump_json(value)]
    return [answer for answer in answers if not is_blank(answer)]


def join_answers(answers: list[Any]) -> str | None:
    texts = [(to_text(answer, "answer") or "").strip() for answer in answers]
    to_text(SEPARATOR.join(texts), "answer")
    return SEPARATOR.join(dict.fromkeys(filter(None, texts))) or None


def read_reference(cell: Any) -> str | None:
    """Return the reference in `cell`: the last message of a chat, or the first entry of a list (MT-Bench has one per
    turn).
    """
    value = parse_cell(cell)
    if is_chat(value):
        return format_message_content(read_chat(value)[-1]) or None
    if isinstance(cell, SerializedCell) and not (is_list(value) and all(isinstance(item, str) for item in value)):
        value = cell
    elif is_list(value) and all(isinstance(item, str) for item in value):
        value = value[0] if value else None
    elif is_list(value) or isinstance(value, Mapping):
        value = read_content(value, "reference") if "text" in value else dump_json(value)
    return to_text(value, "reference")


def _unpack_answers(value: Any) -> list[Any] | None:
    """Return the scalar answers in `value`, or None if it is neither an answer nor a known collection of answers."""
    if isinstance(value, Mapping):
        if "aliases" in value and "value" in value:  # TriviaQA
            value = [value["value"], *(value["aliases"] if is_list(value["aliases"]) else ())]
        elif "spans" in value and value.keys() <= {"spans", "types"}:  # DROP
            value = value["spans"]
        elif "text" in value and value.keys() <= _SPAN_KEYS:  # SQuAD on the Hub
            value = value["text"]
        else:
            return None
    items = value if is_list(value) else [value]
    if all(isinstance(item, Mapping) and "text" in item and item.keys() <= _SPAN_KEYS for item in items):
        items = [item["text"] for item in items]
    return None if any(is_list(item) or isinstance(item, Mapping) for item in items) else list(items)


def _read_assertions(record: Fields, layout: ColumnLayout) -> list[Any]:
    from samplerlab.analysis.grading.matchers.assertions import join_assertions

    cells = [text for column in layout.assertions if (text := to_text(record.get(column), "assertion"))]
    return [joined] if (joined := join_assertions(cells)) else []
