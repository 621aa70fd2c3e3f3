"""Isolates the reply in a model's output by removing an echoed prompt, the reasoning block and any further turns."""

import re
from typing import NamedTuple

from samplerlab.analysis.grading.parsing.statements import find_statements
from samplerlab.analysis.grading.parsing.words import get_content_stems
from samplerlab.analysis.grading.question import Question
from samplerlab.generation.tokenization.reasoning import has_open_reasoning, split_reasoning

_MIN_ECHO_CHARACTERS = 8
_USER_HEADER = re.compile(r"(?i)(?:\A|\buser\W*|\bhuman\W*|\[INST\]|<\|end_header_id\|>|<s>|<bos>|_text\|>)\s*\Z")
_ASSISTANT_HEADER = re.compile(
    r"(?i)\A(?:\s*(?:<[|\w]+>|\[/INST\]|<｜Assistant｜>|(?:assistant|model)(?::|(?=\n|<))))+"
)
_END_OF_TURN = re.compile(r"<(?:\|(?:im_end|eot_id|endoftext|end_of_text|end|return|user)\||/s|eos|end_of_turn)>")
_QUESTION_LABEL = re.compile(
    r"(?m)(?:^[ \t#*]*(?:\[Question\]|(?:Q|Question|QUESTION|Problem|Exercise|User|USER|Human|Instruction|Frage|"
    r"Pregunta|问题|問題)(?: ?\d+)?\**[:：])|(?<=[.!] )(?:Q|Question):)[\s*]*(?P<question>.*)"
)
_UNLABELLED_QUESTION = re.compile(
    r"(?m)^(?:\d+[.)] )?(?:(?:What|Which|Who|How|When|Where)\b(?! (?:if|about|so|do [Iw]))[^\n?]*|"
    r"[^\n?]{0,1000}\. (?:What|Which|Who|How)\b[^\n?.]*)\?"
)
_INTRODUCTION = re.compile(r"(?i)\W*(?:(?:sure|okay|ok|certainly|of course|let|here|to solve|we need)\b[^\d\n]*)?\s*")


class Response(NamedTuple):
    text: str
    question: Question
    is_truncated: bool = False  # ended at the token limit, so the last sentence may be an intermediate step


def extract_response(
    output: str, question: Question, *, starts_in_reasoning: bool = False, is_truncated: bool = False
) -> Response | None:
    """Return the part of `output` that answers `question`, or None if `output` ends inside its reasoning block."""
    text = _remove_echo(output.replace("\r\n", "\n"), question.prompt)
    split = split_reasoning(text, starts_in_reasoning=starts_in_reasoning or has_open_reasoning(question.prompt[-200:]))
    if not split.is_finished:
        return None
    text = split.response
    end = _find_next_turn(text, question)
    # External texts often lack a finish reason. A derivation that stops before the few-shot marker was truncated.
    is_truncated |= question.has_marked_examples and "\n" in text.strip() and not text.rstrip().endswith(".")
    return Response(text[:end].strip(), question, is_truncated and end == len(text))


def _remove_echo(output: str, prompt: str) -> str:
    """Remove a copy of `prompt` from `output`.

    Whitespace is ignored, since tokenization does not always preserve it.
    """
    words = prompt.split()
    if len(prompt) < _MIN_ECHO_CHARACTERS or words[0] not in output or words[-1] not in output:
        return output
    if (start := output.find(prompt)) >= 0:
        end = start + len(prompt)
    elif "".join(output.split()).startswith(compact := "".join(words)):
        start, end = 0, [match.end() for match in re.finditer(r"\S", output)][len(compact) - 1]
    else:
        return output
    before, after = output[:start], _ASSISTANT_HEADER.sub("", output[end:])
    if _USER_HEADER.search(before[-40:].strip()) or (_QUESTION_LABEL.fullmatch(before.strip()) and len(before) < 20):
        return after
    return output if _QUESTION_LABEL.search(before[-20:] + prompt[:20]) else f"{before}\n{after}"


def _find_next_turn(text: str, question: Question) -> int:
    """Return the index in `text` at which the model begins another turn or few-shot example, or `len(text)`."""
    end = match.start() if (match := _END_OF_TURN.search(text)) else len(text)
    if ":" in text or "：" in text or "[Question]" in text:
        for label in _QUESTION_LABEL.finditer(text, 0, end):
            if not _is_restatement(text[: label.start()], label["question"], question):
                end = label.start()
                break
        for example_label in question.example_labels:
            if (index := text.find(f"\n{example_label}", 0, end)) > 0 and text[:index].strip():
                end = index
    if "?" in text and (asked := _UNLABELLED_QUESTION.search(text, 0, end)):
        before = text[: asked.start()].strip()
        is_short_answer = 0 < len(before.split()) <= 3 and not _INTRODUCTION.fullmatch(before) and before[-1] != ":"
        if is_short_answer or next(find_statements(before), None):
            end = asked.start()
    return end


def _is_restatement(before: str, asked: str, question: Question) -> bool:
    """Return whether the labelled question `asked`, preceded by the text `before`, repeats the prompt's `question`."""
    if len(before) > 300 or not _INTRODUCTION.fullmatch(before):
        return False
    stems = get_content_stems(asked)
    return not question.prompt or 2 * len(stems & get_content_stems(question.text)) >= len(stems)
