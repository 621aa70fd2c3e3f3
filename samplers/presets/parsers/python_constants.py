"""Evaluates the constant expressions of a Python syntax tree, without running any code."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from samplerlab.samplers.presets.parsers.document import MAX_DEPTH, ParsedMapping, PresetEntry, UnresolvedValue
from samplerlab.samplers.presets.parsers.setting_names import find_canonical_name

_JSON_CONSTANTS = {"true": True, "false": False, "null": None}
_RECORD_TYPES = ("dict", "GenerationConfig", "StructuredOutputsParams", "GuidedDecodingParams", "Options")
_MODEL_INPUTS = re.compile(r"input|token|batch|enc|prompt|^ids?$", re.IGNORECASE)
_MAX_NODES = 200_000  # counted each time a variable is substituted


class ConstantEvaluator:
    """Evaluates expressions of a module, using the variables that are bound to constants."""

    def __init__(self, tree: ast.Module) -> None:
        self.nodes = sorted(ast.walk(tree), key=lambda n: (getattr(n, "lineno", 0), getattr(n, "col_offset", 0)))
        self.bindings: dict[str, list[tuple[int, ast.AST | None]]] = {}  # (line, value); None if it is not constant
        self.targets: dict[ast.AST, str] = {}
        self.evaluated: set[ast.AST] = set()
        self.assignments: list[tuple[ast.expr, ast.expr]] = []  # (target, value)
        self.modules: set[str] = set()
        self.budget = _MAX_NODES
        unconditional = {statement for node in self.nodes if _is_scope(node) for statement in node.body}  # type: ignore[attr-defined]
        assigned: set[ast.AST] = set()
        for node in self.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                self.modules.update(name.partition(".")[0] for name in names)
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.assignments.append((target, node.value))
                    if isinstance(target, ast.Name):
                        is_certain = node in unconditional or target.id not in self.bindings
                        self._bind_name(target.id, node.lineno, node.value if is_certain else None)
                        self.targets[node.value] = target.id
                        assigned.add(target)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                for parameter in (*node.args.args, *node.args.kwonlyargs):
                    self._bind_name(parameter.arg, node.lineno, None)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in assigned:
                self._bind_name(node.id, node.lineno, None)  # a loop variable, an augmented assignment and the like
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "update":
                for keyword in node.keywords:
                    attribute = ast.Attribute(node.func.value, keyword.arg or "", lineno=node.lineno)
                    self.assignments.append((attribute, keyword.value))
            elif (mutated := _get_mutated_name(node)) and mutated[0] in self.bindings:
                self._bind_name(mutated[0], mutated[1], None)

    def _bind_name(self, name: str, line: int, value: ast.AST | None) -> None:
        self.bindings.setdefault(name, []).append((line, value))

    def read_assignments(self, owner: str | None = None) -> Iterator[PresetEntry]:
        """Yield assignments to variables and attributes with a setting's name.

        With `owner`, yield only its attributes.
        """
        for target, value in self.assignments:
            name = _get_name(target)
            if owner in (None, _get_name(getattr(target, "value", None))) and find_canonical_name(name):
                yield PresetEntry(name, self.evaluate_node(value), target.lineno)

    def evaluate_node(self, node: ast.AST, depth: int = 0) -> Any:
        """Return the value of `node` if it is a constant expression, else an `UnresolvedValue`."""
        self.budget -= 1
        if self.budget < 0 or depth > MAX_DEPTH:
            raise ValueError(f"the constants exceed the limit of {_MAX_NODES:,} values or {MAX_DEPTH} levels")
        self.evaluated.add(node)
        match node:
            case ast.Constant(value=None | bool() | int() | float() | str()):
                return node.value
            case ast.UnaryOp(op=ast.USub()) if type(operand := self.evaluate_node(node.operand, depth + 1)) in (
                int,
                float,
            ):
                return -operand
            case ast.List() | ast.Tuple():
                items = [self.evaluate_node(item, depth + 1) for item in node.elts]
                return next((item for item in items if isinstance(item, UnresolvedValue)), items)
            case ast.Dict():
                keys = [key and _format_key(self.evaluate_node(key, depth + 1)) for key in node.keys]
                return self._evaluate_pairs(list(zip(keys, node.values, strict=True)), depth)
            case ast.Call() if get_callee(node) in _RECORD_TYPES:
                return self.evaluate_keywords(node, depth)
            case ast.Call(args=[argument]) if get_callee(node) in ("dumps", "str"):
                return self.evaluate_node(argument, depth + 1)
            case ast.Name(id=name):
                bindings = self.bindings.get(name, [])
                earlier = [value for line, value in bindings if line < node.lineno] or [v for _, v in bindings[:1]]
                if earlier and earlier[-1] is not None and earlier[-1] is not node:
                    return self.evaluate_node(earlier[-1], depth + 1)
                return _JSON_CONSTANTS[name] if name in _JSON_CONSTANTS else UnresolvedValue(name)
            case ast.Attribute(value=ast.Name(id=name)):
                return UnresolvedValue(f"{name}.{node.attr}")
        return UnresolvedValue("an expression", is_expression=True)

    def evaluate_keywords(self, call: ast.Call, depth: int) -> ParsedMapping:
        return self._evaluate_pairs([(keyword.arg, keyword.value) for keyword in call.keywords], depth)

    def _evaluate_pairs(self, pairs: list[tuple[Any, ast.expr]], depth: int) -> ParsedMapping:
        """Evaluate (key, node) `pairs`.

        A key of None is `**` unpacking; unresolved model inputs, as in `**inputs`, are skipped.
        """
        entries = []
        for key, node in pairs:
            value = self.evaluate_node(node, depth + 1)
            if key is not None:
                entries.append(PresetEntry(key, value, node.lineno))
            elif isinstance(value, ParsedMapping):
                entries += value.entries
            elif isinstance(value, UnresolvedValue) and not (value.is_expression or _MODEL_INPUTS.search(value.source)):
                entries.append(PresetEntry("**", value, node.lineno))
        return ParsedMapping(entries)


def get_callee(call: ast.Call) -> str:
    return _get_name(call.func)


def _format_key(key: Any) -> str:
    return f"<{key.source}>" if isinstance(key, UnresolvedValue) else str(key)


def _get_name(node: ast.AST | None) -> str:
    """Return the variable or attribute name of `node`, without qualifiers."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _is_scope(node: ast.AST) -> bool:
    return isinstance(node, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef | ast.With)


def _get_mutated_name(node: ast.AST) -> tuple[str, int] | None:
    """Return (name, line) if `node` is `name[key] = ...` or `name.update(...)`, else None."""
    match node:
        case (
            ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
            | ast.Attribute(value=ast.Name(id=name), attr="update")
        ):
            return name, node.lineno
    return None
