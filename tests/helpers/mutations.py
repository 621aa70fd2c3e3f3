"""Mutates valid input, so that fuzzing reaches code beyond a parser's first check."""

import re
from random import Random

_EDGE_CASE_VALUES = [
    *("null", "true", "-1", "0", "2", "0.5", "1e999", "1e-320", "nan", "-inf", "9" * 30, "9" * 5000, "²", "٣"),
    *('""', '"\\ud800"', "[]", "{}", "[[]]", "[" * 70 + "]" * 70, "[" * 3000, "2024-13-01", "!!float x"),
]
_SPECIAL_CHARACTERS = [*"\"'\\\n\t\r\0-:=[]{}(),#;|~*&!?. \x85\u2028\ufeff"]
_VALUE_PATTERN = re.compile(r'[\d.]+|"[^"\n]*"|true|false|\[[^][]*\]')


def generate_mutations(text, count, seed=0):
    """Yield `count` copies of `text` with one to three edits each: replace a value, insert a character, or delete or
    repeat a substring.
    """
    random = Random(seed)
    for _ in range(count):
        mutated = text
        for _ in range(random.choice((1, 1, 2, 3))):
            start = random.randrange(len(mutated) + 1)
            end, replacement = start + random.randrange(3), random.choice(_SPECIAL_CHARACTERS)
            if (kind := random.random()) < 0.5 and (values := list(_VALUE_PATTERN.finditer(mutated))):
                (start, end), replacement = random.choice(values).span(), random.choice(_EDGE_CASE_VALUES)
            elif kind < 0.7:
                end = start + random.randint(1, 20)
                replacement = mutated[start:end] * random.choice((0, 2, 200))
            mutated = mutated[:start] + replacement + mutated[end:]
        yield mutated
