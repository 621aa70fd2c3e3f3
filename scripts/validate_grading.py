"""Measure the grader's agreement with known verdicts on public data. docs/validation.md has the sources."""

import json
import re
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

import samplerlab as sl


class ValidationCase(NamedTuple):
    check: str
    output: str
    expected: str
    prompt: str | None
    is_right: bool


def read_gsm8k(path: Path) -> Iterator[ValidationCase]:
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        solution, question = re.sub(r"<<.*?>>", "", row["answer"]), row["question"]
        derivation, _, answer = solution.rpartition("\n#### ")
        yield ValidationCase("GSM8K: the solution", solution, row["answer"], question, True)
        yield ValidationCase("GSM8K: the solution without its #### line", derivation, answer, question, True)
        intermediate = [value for value in re.findall(r"=(\d+)>>", row["answer"]) if value != answer.replace(",", "")]
        for value in intermediate[-1:]:
            yield ValidationCase("GSM8K: that, against an intermediate result", derivation, value, question, False)


def read_worked_examples(tasks_directory: Path) -> Iterator[ValidationCase]:
    """Yield lm-evaluation-harness's chain-of-thought examples from `tasks_directory`.

    Each label follows "the answer is".
    """
    examples = [
        ("BBH", sample["input"], sample["target"].strip())
        for path in sorted(tasks_directory.glob("bbh/cot_fewshot/[a-z]*.yaml"))
        for sample in yaml.safe_load(path.read_text(encoding="utf-8"))["fewshot_config"]["samples"]
    ]
    for prompt in json.loads((tasks_directory / "mmlu/flan_cot_fewshot/_cot_prompts.json").read_bytes()).values():
        examples += [
            ("MMLU", *example.strip().split("\nA: ", 1)) for example in prompt.split("\nQ: ")[1:] if "\nA: " in example
        ]
    labels = [re.split(r"(?i)the answer is:? ", solution)[-1].strip().removesuffix(".") for _, _, solution in examples]
    for index, ((name, question, solution), label) in enumerate(zip(examples, labels, strict=True)):
        yield ValidationCase(f"{name}: worked examples", solution, label, question, True)
        other = next(other for other in labels[index:] + labels if other.casefold() != label.casefold())
        yield ValidationCase(f"{name}: those, against the next different label", solution, other, question, False)


def read_champ(path: Path) -> Iterator[ValidationCase]:
    """Yield the model solutions in `path` to problems with an integer answer.

    The label comes from the model's one-sentence summary, if that has exactly one number that is not in the problem.
    """
    for problem in json.loads(path.read_bytes())["problems"].values():
        if not re.fullmatch(r"[1-9]\d+", answer := problem["_answer"]):
            continue
        for conversation in problem["conversations"].values():
            *_, solution, _, summary = (message["text"] or "" for message in conversation["messages"])
            numbers = set(re.findall(r"\d+", re.sub(r"(?<=\d),(?=\d{3})", "", summary)))
            if len(stated := numbers - set(re.findall(r"\d+", problem["_text"]))) == 1:
                is_right = stated == {answer}
                yield ValidationCase(
                    f"CHAMP: {'right' if is_right else 'wrong'} solutions", solution, answer, problem["_text"], is_right
                )


def main() -> None:
    readers = {"gsm8k": read_gsm8k, "harness": read_worked_examples, "champ": read_champ}
    parser = ArgumentParser(description=__doc__)
    for name in readers:
        parser.add_argument(f"--{name}", type=Path, action="append", default=[], metavar="PATH")
    parser.add_argument("--show", type=int, default=0, metavar="N", help="print N disagreements of each check")
    options = parser.parse_args()
    cases = [case for name, read in readers.items() for path in getattr(options, name) for case in read(path)]
    totals: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    start = time.process_time()
    for case in cases:
        grade = sl.grade(case.output, case.expected, prompt=case.prompt)
        totals[case.check] += 1
        if grade.right != case.is_right:
            errors[case.check] += 1
            if errors[case.check] <= options.show:
                print(f"{case.check}: expected {case.expected[-40:]!r}, {grade[:3]}: {case.output[-200:]!r}")
    for check, total in totals.items():
        print(f"{check}: {total - errors[check]:,} of {total:,} verdicts agree")
    print(f"{1000 * (time.process_time() - start) / max(1, len(cases)):.2f} ms of CPU time a text")


if __name__ == "__main__":
    main()
