"""Matcher for expected answers that are JSON objects or arrays."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from samplerlab.analysis.grading.grades import SEVERAL_GUESSES, Grade, make_grade, make_unanswered
from samplerlab.analysis.grading.parsing.statements import is_negated
from samplerlab.analysis.grading.response import Response

_OPENING = re.compile(r'\{\s*["}]|\[')
_DECODER = json.JSONDecoder(parse_constant=int)  # int raises ValueError for NaN and Infinity
_MAX_ATTEMPTS = 200


class JsonValue(NamedTuple):
    value: Any
    start: int
    end: int


@dataclass(frozen=True)
class JsonMatcher:
    expected: Any
    comparison = "json"

    def grade(self, response: Response) -> Grade:
        """Grade the last JSON value in `response` that has the expected type. Key order and whitespace are ignored."""
        text = response.text
        values = [found for found in find_json_values(text) if not is_negated(text, found.start, found.end)]
        values = [found for found in values if type(found.value) is type(self.expected)] or values
        if not values:
            return make_unanswered("no valid JSON")
        *earlier, last = values
        if earlier and re.fullmatch(r"\W*or\W*", text[earlier[-1].end : last.start]):
            return make_unanswered(SEVERAL_GUESSES)
        is_right = are_json_equal(last.value, self.expected)
        return make_grade(
            is_right, text[last.start : last.end], "last JSON value", json.dumps(last.value, sort_keys=True)
        )


def find_json_values(text: str) -> list[JsonValue]:
    """Return the outermost objects and arrays in `text`.

    Values nested in a malformed value, before its error, are skipped.
    """
    values, index = [], 0
    for _ in range(_MAX_ATTEMPTS):
        if not (opening := _OPENING.search(text, index)):
            break
        try:
            value, index = _DECODER.raw_decode(text, opening.start())
            values.append(JsonValue(value, opening.start(), index))
        except json.JSONDecodeError as error:
            index = max(error.pos, opening.start() + 1)
        except ValueError, RecursionError:
            break
    return values


def are_json_equal(first: Any, second: Any) -> bool:
    """Return `first == second`, except that a boolean never equals a number."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(are_json_equal(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(are_json_equal, first, second, strict=True))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
