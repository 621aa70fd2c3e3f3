"""Removes the verification steps that follow an answer, as in "She has 18. Check: 18 + 2 = 20"."""

import re

from samplerlab.analysis.grading.parsing.latex import is_prose
from samplerlab.analysis.grading.parsing.quantities import parse_quantity
from samplerlab.analysis.grading.parsing.statements import find_statements, is_conclusion

# At the start of a line or sentence: "Check:", "**Verification:**", "Let's double-check the answer:", "### Check".
_LABEL = re.compile(
    r"(?im)(?:^|(?<=[.!] ))[ \t#*_(-]{0,10}(?:step \d+[:.] )?(?:let(?:'s| us| me) |to )?(?:quick |sanity |double[- ]?)?"
    r"(?:check(?:ing)?|verify(?:ing)?|verification)(?: (?:it|this|(?:the |our |my )?(?:answer|result|solution|work)))?"
    r"[*_]*(?:[:,]|\.?$)[*_]*"
)
_FAILURE = re.compile(
    r"(?i)\b(?:wrong|incorrect|mistake|error|wait|actually|instead|should be|not|no)\b|n't|≠|\\neq?\b"
)
_MAX_LABELS = 20  # bounds the time spent on an output that loops


def remove_verification(text: str) -> str:
    """Return `text` without its labelled verification steps.

    A step is kept if it reports a failure or has an answer marker, since it may then replace the earlier answer.
    """
    lowered = text.lower()
    if "check" not in lowered and "verif" not in lowered:
        return text
    for label in reversed(list(_LABEL.finditer(text))[-_MAX_LABELS:]):
        end = _find_step_end(text, label.end())
        step = text[label.end() : end].strip()
        is_amount = parse_quantity(step) is not None  # "Check: $18" states an amount, and is not a verification
        if not (is_amount or _FAILURE.search(step) or next(find_statements(step), None)):
            text = text[: label.start()] + text[end:]
    return text.strip()


def _find_step_end(text: str, start: int) -> int:
    """Return the end index of the verification step whose label ends at `start`.

    Under a heading, the step is the next paragraph. Otherwise it is the rest of the line and any formulas directly
    below. A conclusion or an answer marker on a later line ends it.
    """
    first_line, *lines = text[start:].split("\n")
    is_heading = has_no_content = not first_line.strip()
    end = start + len(first_line)
    for line in lines:
        is_blank = not line.strip()
        if is_blank and not has_no_content:
            break
        if is_conclusion(line) or next(find_statements(line), None) or (is_prose(line) and not is_heading):
            break
        has_no_content &= is_blank
        end += len(line) + 1
    return end
