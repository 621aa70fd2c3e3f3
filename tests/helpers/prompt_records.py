"""Model-written records shared by the tests of prompt files."""

import json
from pathlib import Path

CASES = Path(__file__).parents[1] / "analysis" / "prompts" / "cases"
QUESTION, OPTIONS = "Which of these is a metal?", ["Neon", "Tin", "Sulphur", "Argon"]
LETTERED = f"{QUESTION}\nA. Neon\nB. Tin\nC. Sulphur\nD. Argon"
TWO_LETTERED = f"{QUESTION}\nA. Neon\nB. Tin"
PASSAGE = "Tin melts at 232 degrees."
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"town": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": WEATHER}]


MMLU_ROW = {"question": QUESTION, "subject": "chemistry", "choices": OPTIONS, "answer": 1}


def make_chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def dump_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()
