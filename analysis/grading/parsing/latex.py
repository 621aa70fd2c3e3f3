"""Finds mathematical expressions in text, converts them to LaTeX and compares them."""

import re
from itertools import accumulate

from samplerlab.analysis.grading.math_client import verify_math
from samplerlab.analysis.grading.parsing.quantities import parse_quantity

_SEGMENT = re.compile(
    r"\$\$(.{1,1000}?)\$\$|\\\[(.{1,1000}?)\\\]|\\\((.{1,1000}?)\\\)|(?<![\\\w])\$((?:[^$\n\\]|\\.){1,1000})\$(?!\d)",
    re.DOTALL,
)
_DELIMITER = re.compile(r"(?<!\\)(?:\$|\\[()\[\]])|`|^\*\*|\*\*(?=\.?$)")
_TEXT_WRAPPER = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_FUNCTIONS = "sqrt|arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|pi"
_NOT_PROSE = re.compile(
    rf"\\(?:text\w*|math\w+|operatorname|begin|end)\s*\{{[^{{}}]*\}}|\\[a-zA-Z]+|{_FUNCTIONS}|floor"
)
_PROSE_WORD = re.compile(r"\b(?!(?:and|or)\b)[^\W\d_]{3,}\b|\b(?:is|it|to|of|in|so|we|no)\b")
_MATH_SIGN = re.compile(
    r"\\[a-zA-Z{]|[=^<>≤≥√π∞±²³]|[\w)] ?[+*] ?[\w(]|\d[a-z]\b(?<!\d\d0s)|\d_\d|"
    r"\b[a-z] ?[-/] ?[\d(]|\d ?[-/] ?[a-z(]|\b[a-z]!|\d!|"
    r"\d\)?, ?\(?-?\d|\d,? (?:and|or) -?\d|sqrt|\d ?pi\b|\b[a-z] ?- ?[a-z]\b|^-[a-z]$|\)\(|\w\([\w,./]+\)"
)
_SYMBOLS = str.maketrans(
    {"−": "-", "×": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ",
     "±": r"\pm ", "∪": r"\cup ", "²": "^{2}", "³": "^{3}", "°": r"^\circ "}
)  # fmt: skip
_PARENTHESES = r"\(((?:[^()]|\([^()]*\))*)\)"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\*\*", "^"),
        (r"\\mathrm\{([ei])\}", r" \1"),
        (r"\\q?quad\b|(?<!\\)\\[,;: ]|~", " "),
        (r"\b(?:np|math|sympy)\.", ""),
        (r"(?<![\w.])(\d+(?:\.\d+)?)e\+?(-?\d+)(?![\w.])", r"(\1 \\times 10^{\2})"),
        (r"(?<=\d)\.(?=/)", ""),
        (rf"(?:\\?sqrt|√) ?{_PARENTHESES}", r"\\sqrt{\1}"),
        (r"√ ?(\d+|\w)", r"\\sqrt{\1}"),
        (rf"\^{_PARENTHESES}", r"^{\1}"),
        (r"\^(-\d+|\d{2,})", r"^{\1}"),
        (rf"(?<![\\a-zA-Z])({_FUNCTIONS})(?![a-zA-Z])", r"\\\1 "),
        (r",?(?:\s*\\(?:text|mbox)\s*\{[\s,]*(?:and|or)\s*\}\s*| (?:and|or) )", ", "),
        (r"_(?:\{\\(odot|oplus|star)\}|\\(odot|oplus|star))", r"_{\1\2}"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
    )
]
_LAYOUT = re.compile(r"\s|\\(?:left|right|displaystyle)(?![a-z])|\\[,;:! ]|(?<=\\)[dt](?=frac)|~")
_MAX_CHARACTERS, _MAX_NESTING = 1000, 20  # beyond these, an answer is compared only as text


def find_math_segments(text: str) -> list[re.Match[str]]:
    """Return the spans of `text` that are enclosed in LaTeX's inline or display math delimiters."""
    return list(_SEGMENT.finditer(text)) if "$" in text or "\\" in text else []


def unwrap_math(text: str) -> str:
    """Remove math delimiters, Markdown emphasis and a final period from `text`."""
    return _DELIMITER.sub("", text.strip()).strip().removesuffix(".").strip()


def unwrap_text(text: str) -> str:
    """Replace each LaTeX font command in `text`, such as mathrm or textbf, by its argument."""
    return _TEXT_WRAPPER.sub(r"\1", text) if "\\" in text else text


def is_prose(text: str) -> bool:
    return bool(_PROSE_WORD.search(_NOT_PROSE.sub(" ", text)))


def is_math_expression(text: str) -> bool:
    """Return whether `text` is a formula.

    Dates, times and names such as B-52 are not: different ones could evaluate equal.
    """
    has_command = re.search(r"\\[a-zA-Z]{2}|\^", text) and not re.search(r"[^\W\d_]{3,} [^\W\d_]{3,}|:\\", text)
    return bool(has_command or (_MATH_SIGN.search(text) and not is_prose(text)))


def get_math_key(text: str) -> str:
    """Return `text` without whitespace and LaTeX spacing or sizing commands."""
    return _LAYOUT.sub("", text)


def are_math_equal(expected: str, answer: str) -> bool:
    """Return whether `expected` and `answer`, both without delimiters, are equal.

    math-verify is called only if neither string nor numeric comparison decides it.
    """
    if get_math_key(expected) == get_math_key(answer):
        return True
    depths = accumulate((character in "{([") - (character in "})]") for character in answer)
    if not answer or max(len(expected), len(answer)) > _MAX_CHARACTERS or max(depths) > _MAX_NESTING:
        return False
    if (first := parse_quantity(expected)) and (second := parse_quantity(answer)):
        return first.equals(second)
    return verify_math(_rewrite_as_latex(expected), _rewrite_as_latex(answer))


def _rewrite_as_latex(text: str) -> str:
    text = text.translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    if text.count(r"\pm") == 1 and "," not in text:  # math-verify does not expand one inside a fraction
        return ", ".join(text.replace(r"\pm", sign) for sign in "+-")
    return text
