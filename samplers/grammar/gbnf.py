"""Translates GBNF to llguidance's Lark notation without changing the language.

llguidance's lexer is greedy and does not backtrack, so it rejects valid strings where adjacent lexemes share
characters. Two encodings avoid ambiguous lexeme boundaries: a non-recursive grammar becomes a single lexeme, and in any
other grammar each lexeme is one character.
"""

from collections import Counter
from contextlib import suppress

from samplerlab.samplers.grammar.gbnf_parser import GbnfParser, GbnfRule, RuleItem
from samplerlab.samplers.grammar.matcher import (
    LarkGrammar,
    LlguidancePanicError,
    validate_grammar,
)

MAX_RULE_COUNT = 30_000
_MAX_LEXEME_DEPTH, _MAX_LEXEME_SIZE = 60, 200_000  # llguidance inlines every rule reference in a lexeme


def translate_gbnf(gbnf: str, root: str) -> LarkGrammar:
    parser = GbnfParser(gbnf)
    for rule in parser.rules_by_name.values():
        if not rule.alternatives:
            raise ValueError(f"the rule {rule.name[:50]!r} is used but never defined")
    if root not in parser.rules_by_name:
        raise ValueError(f'there is no rule {root[:50]!r} to start from; write one, or name another with root="..."')
    rules = _find_reachable_rules(parser.rules_by_name[root])
    if len(rules) > MAX_RULE_COUNT:
        raise ValueError(f"it has {len(rules):,} rules, groups and strings; the limit is {MAX_RULE_COUNT:,}")
    _reject_unproductive_rules(rules)
    if not parser.terminals and _can_be_single_lexeme(rules[0]):
        with suppress(LlguidancePanicError):  # for example, on "aé" | "aé" ""
            validate_grammar(grammar := LarkGrammar(_format_lark(rules, "R")))
            return grammar
    return LarkGrammar(_format_lark(rules, "r"), tuple(parser.terminals))


def _format_lark(rules: list[GbnfRule], prefix: str) -> str:
    """Format `rules` as a Lark grammar, naming them `prefix` plus an index. An uppercase prefix makes them lexemes."""
    names = {rule: f"{prefix}{number}" for number, rule in enumerate(rules)}

    def format_item(item: RuleItem) -> str:
        name = item.symbol if isinstance(item.symbol, str) else names[item.symbol]
        if item.max_count == 0:
            return '""'
        return name if item.min_count == item.max_count == 1 else f"{name}{{{item.min_count},{item.max_count or ''}}}"

    bodies = [
        " | ".join(" ".join(map(format_item, alternative)) or '""' for alternative in rule.alternatives)
        for rule in rules
    ]
    lines = [f"{names[rule]}: {body}" for rule, body in zip(rules, bodies, strict=True)]
    return "\n".join([f"start: {prefix}0", *lines])


def _find_reachable_rules(root: GbnfRule) -> list[GbnfRule]:
    rules, seen = [root], {root}
    for rule in rules:
        new_rules = [reference for reference in dict.fromkeys(rule.list_references()) if reference not in seen]
        rules += new_rules
        seen.update(new_rules)
    return rules


def _can_be_single_lexeme(root: GbnfRule) -> bool:
    """Return whether inlining all references from `root` stays within the lexeme limits. Recursion never does."""
    level, size = Counter([root]), 0
    for _ in range(_MAX_LEXEME_DEPTH):
        next_level: Counter[GbnfRule] = Counter()
        for rule, count in level.items():
            size += count * sum(map(len, rule.alternatives))
            for reference in rule.list_references():
                next_level[reference] += count
        level = next_level
    return not level and size <= _MAX_LEXEME_SIZE


def _reject_unproductive_rules(rules: list[GbnfRule]) -> None:
    """Raise if one of `rules` derives no finite string, since an output that entered it could never finish."""
    alternatives = [
        (rule, {item.symbol for item in alternative if item.min_count and isinstance(item.symbol, GbnfRule)})
        for rule in rules
        for alternative in rule.alternatives
    ]
    dependents: dict[GbnfRule, list[tuple[GbnfRule, set[GbnfRule]]]] = {rule: [] for rule in rules}
    for rule, dependencies in alternatives:
        for dependency in dependencies:
            dependents[dependency].append((rule, dependencies))
    productive_rules = [rule for rule, dependencies in alternatives if not dependencies]
    for productive_rule in productive_rules:
        for rule, dependencies in dependents.pop(productive_rule, ()):
            dependencies.remove(productive_rule)
            if not dependencies:
                productive_rules.append(rule)
    if unproductive_names := [rule.name for rule in dependents if rule.name]:
        raise ValueError(
            f"the rule {unproductive_names[-1][:50]!r} can never end; give it an alternative that is not recursive"
        )
