"""Replaces each call of a shell function by the function's body, with the call's arguments filled in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from samplerlab.samplers.presets.parsers.document import MAX_DEPTH
from samplerlab.samplers.presets.parsers.script import (
    ScriptBranch,
    ScriptStatement,
    ScriptToken,
    TokenPart,
    VariableReference,
    get_literal,
)

_MAX_TOKENS = 200_000


def inline_functions(
    statements: list[ScriptStatement], bodies: dict[str, list[ScriptStatement]]
) -> list[ScriptStatement]:
    """Inline the function `bodies` at their calls in `statements`.

    An uncalled function is appended with unknown arguments.
    """
    inliner = _Inliner(bodies)
    inlined = list(inliner.inline_calls(statements, (), ()))
    for name, body in bodies.items():
        if name not in inliner.called:
            inlined += inliner.inline_calls(body, (), (name,))
    return inlined


class _Inliner:
    def __init__(self, bodies: dict[str, list[ScriptStatement]]) -> None:
        self.bodies, self.budget = bodies, _MAX_TOKENS
        self.called: set[str] = set()

    def inline_calls(
        self,
        statements: Sequence[ScriptStatement],
        branches: tuple[ScriptBranch, ...],
        call_stack: tuple[str, ...],
        arguments: Sequence[ScriptToken] | None = None,
    ) -> Iterator[ScriptStatement]:
        for statement in statements:
            tokens = statement.tokens if arguments is None else list(_bind_arguments(statement.tokens, arguments))
            self.budget -= 1 + sum(1 + len(token.parts) for token in tokens) if call_stack else 0
            if self.budget < 0 or len(call_stack) > MAX_DEPTH:
                raise ValueError(f"the functions exceed the limit of {_MAX_TOKENS:,} words or {MAX_DEPTH} nested calls")
            name = get_literal(tokens[0]) if tokens and not statement.variable else ""
            if name == "shift" and arguments:
                count = get_literal(tokens[-1])
                arguments = arguments[int(count[:3]) if count.isdecimal() else 1 :]
            elif name in self.bodies and name not in call_stack:
                self.called.add(name)
                body = self.bodies[name]
                # A function that starts programs ignores the call's branch, so it is expanded for all branches.
                inherited = () if any(s.is_launch for s in body) else branches + statement.branches
                yield from self.inline_calls(body, inherited, (*call_stack, name), tokens[1:])
            else:
                yield replace(statement, tokens=tokens, branches=branches + statement.branches)


def _bind_arguments(tokens: Sequence[ScriptToken], arguments: Sequence[ScriptToken]) -> Iterator[ScriptToken]:
    for token in tokens:
        if _is_argument_list(token):
            yield from arguments
        else:
            yield token._replace(parts=tuple(new for part in token.parts for new in _bind_part(part, arguments)))


def _bind_part(part: TokenPart, arguments: Sequence[ScriptToken]) -> tuple[TokenPart, ...]:
    index = int(part.name) if isinstance(part, VariableReference) and part.name in set("123456789") else 0
    is_known = 0 < index <= len(arguments) and not any(map(_is_argument_list, arguments[:index]))
    return arguments[index - 1].parts if is_known else (part,)


def _is_argument_list(token: ScriptToken) -> bool:
    return len(token.parts) == 1 and isinstance(token.parts[0], VariableReference) and token.parts[0].name == "@"
