"""The child process of math_client.py. For each input line [expected, answer, timeout], it prints true or false.

It is run as a script, and imports nothing from samplerlab.
"""

import faulthandler
import json
import re
import signal
import sys
from dataclasses import replace
from typing import Any

_MAX_MEMORY_BYTES = 2 << 30
_MAX_EXPONENT = 1e6  # a larger exponent or factorial is never evaluated
_ROUNDING_TOLERANCE = 5e-6  # six significant digits


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C
    replies, sys.stdout = sys.stdout, sys.stderr
    try:
        import math_verify  # noqa: F401
    except ImportError as error:
        print(error, file=replies, flush=True)
        return
    _disable_evaluation_of_text()
    if sys.platform == "linux":
        import resource

        hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if hard_limit == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, hard_limit))
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        expected, answer, timeout_seconds = json.loads(line)
        _set_timeout(timeout_seconds)
        try:
            is_equal = compare_latex(expected, answer)
        except Exception:  # SymPy can raise anything on a malformed expression
            is_equal = False
        _set_timeout(0)
        print(json.dumps(is_equal), file=replies, flush=True)


def compare_latex(expected: str, answer: str) -> bool:
    import math_verify
    import sympy

    config = math_verify.LatexExtractionConfig()
    if re.search(r"[\d}) ][a-z]$", expected):  # a final variable such as m or h would be removed as a unit
        config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    first, second = (
        math_verify.parse(f"$${text}$$", [config], extraction_mode="first_match", parsing_timeout=None)
        for text in (expected, answer)
    )
    values = [parsed[0] for parsed in (first, second) if parsed and isinstance(parsed[0], sympy.Basic)]
    if any(map(_is_too_large, values)):
        return len(values) == 2 and bool(values[0] == values[1])
    if len(values) == 2 and (is_equal := _compare_constants(*values)) is not None:
        return is_equal
    return bool(math_verify.verify(first, second, allow_set_relation_comp=True, timeout_seconds=None))


def _compare_constants(*values: Any) -> bool | None:
    """Compare two constant `values` with a relative tolerance, or return None to leave the decision to math-verify.

    The result is False if they differ by more than `_ROUNDING_TOLERANCE`. It is True only for a non-integer that one of
    them writes as a decimal. math-verify rounds to 6 decimal places, so it would accept 1e-7 for 2e-9.
    """
    import sympy

    constants = [value.rhs if isinstance(value, sympy.Eq) and value.lhs.is_Symbol else value for value in values]
    if not all(isinstance(c, sympy.Expr) and c.is_number and not c.has(sympy.UnevaluatedExpr) for c in constants):
        return None
    first, second = (constant.evalf(30) for constant in constants)
    if not (first.is_Float and second.is_Float):
        return None
    if abs(first - second) > _ROUNDING_TOLERANCE * abs(first):
        return False
    is_same_form = isinstance(values[0], sympy.Eq) + isinstance(values[1], sympy.Eq) < 2
    is_fractional = abs(first - first.round()) > 1e-12
    return True if is_same_form and is_fractional and any(c.is_Float for c in constants) else None


def _is_too_large(expression: Any) -> bool:
    """Return whether `expression` has an exponent or factorial above _MAX_EXPONENT.

    Nodes are visited in postorder, so each operand is known to be small before it is evaluated.
    """
    import sympy

    for node in sympy.postorder_traversal(expression):
        if isinstance(node, sympy.Pow | sympy.factorial | sympy.exp) and node.args[-1].is_number:
            size = abs(node.args[-1].evalf())
            if size.is_Float and size > _MAX_EXPONENT:
                return True
    return False


def _disable_evaluation_of_text() -> None:
    """Restrict SymPy's `parse_expr`, which calls eval() on string operands, to numerals and bare names."""
    from sympy.parsing import sympy_parser

    parse_expr = sympy_parser.parse_expr

    def parse_atom(text: str, *arguments: Any, **options: Any) -> Any:
        if not re.fullmatch(r"[-+\d.eE/ ]+|[A-Za-z]+", text):
            raise ValueError(f"text must be a numeral or a name, not {text!r}")
        return parse_expr(text, *arguments, **options)

    sympy_parser.parse_expr = parse_atom


def _set_timeout(seconds: float) -> None:
    """End this process after `seconds`, even inside C code. 0 cancels the timeout."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)  # CPU time, so that load does not change a verdict
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
