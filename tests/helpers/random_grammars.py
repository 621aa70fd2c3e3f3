"""Random GBNF grammars, with their languages computed by brute force."""

import random

PREFIX_LENGTH = 6


def generate_expression(rng, names, depth):
    kind = rng.choice(["text", "set", "rule"] + ["sequence", "sequence", "or", "repeat", "repeat"] * (depth > 0))
    if kind == "rule" and names:
        return kind, rng.choice(names)
    if kind in ("sequence", "or"):
        return kind, generate_expression(rng, names, depth - 1), generate_expression(rng, names, depth - 1)
    if kind == "repeat":
        counts = rng.choice([(0, 1), (0, None), (1, None), (2, 2), (1, 3), (2, None), (0, 0), (0, 14)])
        return kind, generate_expression(rng, names, depth - 1), *counts
    if kind == "set":
        return kind, "".join(rng.sample("abc", 2))
    return "text", "".join(rng.choices("abc", k=rng.randrange(4)))


def format_expression(expression):
    match expression:
        case "text", text:
            return f'"{text}"'
        case "set", letters:
            return f"[{letters}]"
        case "rule", name:
            return name
        case "repeat", inner, min_count, max_count:
            return f"({format_expression(inner)}){{{min_count},{'' if max_count is None else max_count}}}"
        case kind, left, right:
            return f"({format_expression(left)}{' | ' if kind == 'or' else ' '}{format_expression(right)})"


def concatenate_prefixes(lefts, rights):
    if not rights:
        return set()
    truncated_rights = [{right[:length] for right in rights} for length in range(PREFIX_LENGTH + 1)]
    return {left + right for left in lefts for right in truncated_rights[PREFIX_LENGTH - len(left)]}


def compute_prefixes(expression, rules):
    """Return the strings that `expression` matches, each truncated to `PREFIX_LENGTH` characters."""
    match expression:
        case "text", text:
            return {text}
        case "set", letters:
            return set(letters)
        case "rule", name:
            return rules[name]
        case "or", left, right:
            return compute_prefixes(left, rules) | compute_prefixes(right, rules)
        case "sequence", left, right:
            return concatenate_prefixes(compute_prefixes(left, rules), compute_prefixes(right, rules))
        case "repeat", inner, min_count, max_count:
            inner_prefixes, texts, prefixes = compute_prefixes(inner, rules), {""}, set()
            for count in range(min(PREFIX_LENGTH + min_count, 99 if max_count is None else max_count) + 1):
                prefixes |= texts if count >= min_count else set()
                texts = concatenate_prefixes(texts, inner_prefixes)
            return prefixes


def generate_grammar(seed):
    rng, names = random.Random(seed), ["root", "one", "two"]
    while True:
        bodies = {name: generate_expression(rng, names[(i + 1) * (seed % 2) :], 3) for i, name in enumerate(names)}
        rules, previous_rules = {name: set() for name in names}, None
        while rules != previous_rules:
            previous_rules, rules = rules, {name: compute_prefixes(body, rules) for name, body in bodies.items()}
        if all(rules.values()) and len(rules["root"]) > 2:
            return "\n".join(f"{name} ::= {format_expression(body)}" for name, body in bodies.items()), rules["root"]
