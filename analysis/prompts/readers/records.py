"""Finds the records in nested JSON or Python values.

A *record* is the mapping that holds one prompt or text. The *required* field is the one with the role that every record
must have: the prompt in a prompt file, or the text in a file of texts.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from samplerlab.analysis.prompts import limits
from samplerlab.analysis.prompts.mapping.columns import (
    CHAT_NAMES,
    CONTEXT_NAMES,
    FALLBACK_PROMPT_NAMES,
    TURN_NAMES,
    ColumnMatcher,
    format_names,
    is_promptfoo_column,
    normalize_name,
)
from samplerlab.analysis.prompts.mapping.rows import build_table
from samplerlab.analysis.prompts.messages import is_chat, is_message
from samplerlab.analysis.prompts.table import ParsedTable, SourceRecord, locate_errors
from samplerlab.analysis.prompts.template import list_fields
from samplerlab.analysis.prompts.values import format_value, is_list, parse_cell

# Wrapper objects whose fields belong to the record: batch requests, eval items, and ARC's original question object.
_ENVELOPE_NAMES = frozenset({"body", "param", "request", "item", "doc", "row", "data", "input", "question", "var"})
_BARE_VALUE = "\0"  # placeholder field name for a non-object item, until the required column is known


def read_value(value: Any, columns: ColumnMatcher) -> ParsedTable:
    """Build a table from `value`, a file's decoded content.

    `value` is a list of items, a mapping of records by id or of columns by name, or one item that may contain nested
    records.
    """
    if is_list(value) and not is_chat(value):
        return read_items(((f"item {number}", item) for number, item in enumerate(value, 1)), columns)
    if isinstance(value, Mapping) and value and all(isinstance(item, Mapping) for item in value.values()):
        if all(str(key).isdecimal() for item in value.values() for key in item):  # pandas' to_json
            limits.check_columns(len(value))
            value = {name: list(column.values()) for name, column in value.items()}
        elif len(value) > 1 and not _find_required_field(value, columns):  # records by id
            return read_items(((f"item {str(key)[:40]!r}", item) for key, item in value.items()), columns)
    records = _find_records(value, columns, {}, 1)
    return _build_table((SourceRecord(f"item {number}", fields) for number, fields in enumerate(records, 1)), columns)


def read_items(items: Iterable[tuple[str, Any]], columns: ColumnMatcher) -> ParsedTable:
    """Parse `items`, pairs of a location and a value. A value is an object, or the content of the required column."""

    def find_all_records() -> Iterator[SourceRecord]:
        for location, item in items:
            with locate_errors(location):
                records = list(islice(_find_records(item, columns, {}, 2), limits.MAX_ROWS + 1))
            for number, fields in enumerate(records, 1):
                yield SourceRecord(location if len(records) == 1 else f"{location}, entry {number}", fields)

    return _build_table(find_all_records(), columns)


def unwrap_envelopes(fields: dict[str, Any], columns: ColumnMatcher) -> dict[str, Any]:
    """Return `fields` with the members of wrapper objects, such as a batch request's `body`, moved to the top level."""
    for name in [name for name in fields if normalize_name(name) in _ENVELOPE_NAMES and name != columns.options.column]:
        inner = parse_cell(fields[name])
        if not isinstance(inner, Mapping):
            continue
        limits.check_columns(len(inner))
        if normalize_name(name) == "var" or any(
            normalize_name(str(key)) in columns.names_by_role["prompt"] for key in inner
        ):
            siblings = {key: value for key, value in fields.items() if key != name}
            fields = {str(key): value for key, value in inner.items()} | siblings
            if (
                normalize_name(name) == "body" and "instructions" in fields and "input" in fields
            ):  # OpenAI's Responses API
                fields["system"] = fields.pop("instructions")
            elif normalize_name(name) == "var":
                fields |= _read_promptfoo_assertions(fields.pop("assert", None))
    return fields


def _read_promptfoo_assertions(assertions: Any) -> dict[str, str]:
    """Convert a promptfoo test's `assertions` list to the `__expected` columns of promptfoo's CSV format."""
    cells = {}
    for number, assertion in enumerate(assertions if is_list(assertions) else (), 1):
        limits.check_columns(number)
        if not isinstance(assertion, Mapping) or not isinstance(kind := assertion.get("type"), str):
            raise ValueError('an assertion needs a type, as in {"type": "contains", "value": "Lima"}')
        value: Any = assertion.get("value")
        if is_list(value) and any("," in str(item) for item in value):
            raise ValueError(f"the assertion {kind[:40]} lists a value with a comma, which cannot be checked")
        text = ",".join(map(str, value)) if is_list(value) else format_value(value, "assertion")
        cells[f"__expected{number}"] = f"{kind}:{text}" if text else kind
    return cells


def _find_required_field(fields: Mapping[Any, Any], columns: ColumnMatcher) -> str | None:
    """Return the name of the entry of `fields` that has the required role, or None."""
    return columns.find_required_column(tuple(map(str, islice(fields, limits.MAX_COLUMNS + 1))))


def _find_records(item: Any, columns: ColumnMatcher, inherited: dict[str, Any], depth: int) -> Iterator[dict[str, Any]]:
    """Yield `item`, or the records nested in it.

    Each also gets the `inherited` fields, as a SQuAD question gets its paragraph.
    """
    limits.check_depth(depth)
    if not isinstance(item, Mapping) or is_message(item):
        yield inherited | {_BARE_VALUE: item}
        return
    limits.check_columns(len(item))
    fields = unwrap_envelopes({str(key): value for key, value in item.items()}, columns)
    children = _find_children(fields, columns, is_root=depth == 1)
    if children is None:
        yield inherited | fields
        return
    entries, consumed = children
    shared_names = CONTEXT_NAMES.union(
        *columns.names_by_role.values(),
        (normalize_name(field.column) for field in list_fields(columns.options.template)),
    )
    shared = {
        name: value
        for name, value in fields.items()
        if name not in consumed and normalize_name(name) in shared_names and not isinstance(value, Mapping)
    }
    for entry in entries:
        yield from _find_records(entry, columns, inherited | shared, depth + 1)


def _find_children(
    fields: dict[str, Any], columns: ColumnMatcher, *, is_root: bool
) -> tuple[Iterable[Any], set[str]] | None:
    """Return the items nested in `fields` and the names of the fields that contain them, or None if `fields` is one
    record.
    """
    lists = {name: value for name, value in fields.items() if is_list(value) and value and not is_chat(value)}
    if not lists:
        return None
    required_field = _find_required_field(fields, columns)
    if required_field in lists:
        return _split_required_list(fields, lists, required_field, columns, is_root=is_root)
    if (
        required_field is not None
        and normalize_name(required_field) not in FALLBACK_PROMPT_NAMES
        and columns.options.template is None
    ):
        has_examples = is_root and [name for name in lists if normalize_name(name) in ("example", "instance")]
        if not has_examples:
            return None
    needs_question = columns.required_role == "prompt" and (required_field is not None or not is_root)
    record_lists = [
        name for name, value in lists.items() if _has_records(value[0], columns, needs_question=needs_question)
    ]
    if required_field is not None and is_chat(fields[required_field]):
        return None
    if len(record_lists) > 1:
        raise ValueError(
            f"each of {format_names(record_lists)} is a list of records. Save the one to use as a file of its own"
        )
    if not record_lists and required_field is None and is_root and len(lists) == 1:
        record_lists = list(lists)
    return (lists[record_lists[0]], set(record_lists)) if record_lists else None


def _split_required_list(
    fields: dict[str, Any], lists: dict[str, Any], required_field: str, columns: ColumnMatcher, *, is_root: bool
) -> tuple[Iterable[Any], set[str]] | None:
    """Split the list in `required_field` into items, as `_find_children` returns them.

    The list contains records or one column's values. Return None if it contains one conversation's turns or one
    prompt's samples.
    """
    first, roles = lists[required_field][0], columns.find_roles(names := list(fields))
    if columns.required_role == "text":  # a list of samples stays in its record
        has_one_prompt = "prompt" in roles and names[roles["prompt"]] not in lists
        if not is_root or (has_one_prompt and not isinstance(first, Mapping)):
            return None
    else:
        is_one_conversation = normalize_name(required_field) in TURN_NAMES or (
            normalize_name(required_field) in CHAT_NAMES and isinstance(first, str)
        )
        # BFCL stores one conversation in "question", as a list of messages for each turn.
        if is_one_conversation or (is_list(first) and normalize_name(required_field) == "question"):
            return None
    if isinstance(first, Mapping):
        return (lists[required_field], {required_field}) if not any(map(is_message, lists[required_field])) else None
    length = len(lists[required_field])
    per_row_columns = [names[index] for role, index in roles.items() if role not in ("tools", "history")]
    if mismatched_columns := [
        name for name in per_row_columns if len(lists.get(name, lists[required_field])) != length
    ]:
        raise ValueError(f"{format_names(mismatched_columns)} and {required_field!r} are lists of different lengths")
    column_values = {
        name: value for name, value in lists.items() if len(value) == length and normalize_name(name) != "tool"
    }
    return (dict(zip(column_values, row, strict=True)) for row in zip(*column_values.values(), strict=True)), set(
        column_values
    )


def _has_records(item: Any, columns: ColumnMatcher, *, needs_question: bool, depth: int = 1) -> bool:
    """Return whether `item` is a record or contains records within three levels.

    If `needs_question` is true, a field with a fallback name such as `text` does not make a record.
    """
    if not isinstance(item, Mapping) or depth > 3:
        return False
    required_field = _find_required_field(
        unwrap_envelopes({str(key): value for key, value in item.items()}, columns), columns
    )
    if required_field is not None and not (needs_question and normalize_name(required_field) in FALLBACK_PROMPT_NAMES):
        return True
    lists = (value for value in item.values() if is_list(value) and value)
    return any(_has_records(value[0], columns, needs_question=needs_question, depth=depth + 1) for value in lists)


def _build_table(records: Iterable[SourceRecord], columns: ColumnMatcher) -> ParsedTable:
    """Build a table from `records`.

    Names that differ only in case or spacing become one column, with the first spelling.
    """
    merged_records, cell_count = [], 0
    spellings: dict[str, str] = {}
    names: dict[str, None] = {}
    for location, fields in records:
        for name in [name for name in fields if name not in names]:
            first = (
                spellings.setdefault(normalize_name(name), name)
                if normalize_name(name) and not is_promptfoo_column(name)
                else name
            )
            if first not in fields:
                fields = {first if key == name else key: value for key, value in fields.items()}
            else:
                names[name] = None
        merged_records.append(SourceRecord(location, fields))
        limits.check_rows(len(merged_records))
        limits.check_columns(len(names))
        limits.check_cells(cell_count := cell_count + len(fields))
    if _BARE_VALUE in names:
        del names[_BARE_VALUE]
        required = _find_required_field(names, columns) or columns.options.column or columns.required_role
        names[required] = None
        merged_records = [
            SourceRecord(location, {required if name == _BARE_VALUE else name: value for name, value in fields.items()})
            for location, fields in merged_records
        ]
    return build_table(list(names), merged_records, columns) if names else ParsedTable([])
