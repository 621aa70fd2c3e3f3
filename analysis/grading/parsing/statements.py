"""Finds where a response states its answer: explicit answer markers, concluding sentences and negations.

A *statement* is an explicitly marked answer, such as the content of a box or the text after "the answer is".
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

BOXED, ANSWER_TAG, HASH_MARK, ANSWER_PHRASE = "\\boxed{}", "answer tag", "####", "answer phrase"
WHOLE_RESPONSE, FIRST_SENTENCE, CONCLUSION, LAST_SENTENCE = (
    "whole response",
    "first sentence",
    "conclusion",
    "last sentence",
)

_ANSWER_WORDS = (
    "answers?|antwort|réponse|respuesta|resposta|risposta|antwoord|jawaban|odpowiedź|ответ|cevap|jibu|đáp án|정답|답"
)
_PHRASE = (
    rf"(?<!this )(?<!your )(?<!wrong )(?<!incorrect )(?<!if the )\b(?:{_ANSWER_WORDS})"
    r"(?: (?:finale?|correcte|correcta|correta|corretta))?"
    r"(?:(?: to (?:the|this|your|that) (?:\w+ )?(?:question|problem)| here| therefore| then)?[*_]*"
    r" (?:is|are|would be|will be|must be|should be|ist|lautet|est|es|é|è)\b|[*_\"]* ?[:：=]|[*_]*(?=\n))"
    r"|\b(?:correct|right|best|final) (?:option|choice|result)[*_]*(?: is\b| would be\b|:)"
    r"|答案(?:应该|应)?[是为為选:：]|答え[は:：]|故选|정답은"
)
_MARK = re.compile(
    r"(?=[\\<#acfrbjoоđ정답答故])"
    r"(?:(?P<box>\\(?:boxed|fbox)\b)|(?P<tag><(?:final_)?answer>)|(?P<hashes>(?<!#)####(?!#))"
    rf"|{_PHRASE})",
    re.IGNORECASE,
)
# Every marker contains one of these. Searching for them is several times faster than searching for _MARK.
_MARK_KEYWORDS = (
    *_ANSWER_WORDS.replace("s?", "").split("|"),
    "\\boxed",
    "\\fbox",
    "####",
    "option",
    "choice",
    "result",
    "答",
    "故选",
)
_ANSWER_PREFIX = re.compile(
    r"(?:[*_]*[:：])?(?:[*_]+(?=\s))?\s*(?:(?:therefore|thus|then|clearly|simply)\b,? )?", re.IGNORECASE
)
_NO_STATEMENT = re.compile(
    r"(?i)\W*(?:not\b(?! (?:true|false)\b)|(?:correct|right|helpful|unclear|unknown)\W*$|(?:based on|as follows)\b)"
)
_CORRECTION = re.compile(
    r"(?i)\b(?:(?:actually|wait|sorry|oops),? no|no,? (?:actually|wait))\W{1,3}it(?:'s| is| should be) (?!not)(.+)"
)
_JSON_STRING = re.compile(r' ?"((?:[^"\\\n]|\\.)+)"')
_HEADING = re.compile(r"\W*\d+[.)] \S|[^\d\n]*[^\W\d_]{2}")
_BOX_SEPARATOR = re.compile(r"(?:[\s$,;]|\\[()\[\]]|\\q?quad|\\text\{|\}|\band\b|\bor\b|\b[a-z](?:_\w)? ?=)*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_DISPLAY_MATH = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|```.+?```", re.DOTALL)
# A full stop ends a sentence unless it follows an abbreviation or an initial.
_SENTENCE_END = re.compile(
    r"[\n.!?。\uff01\uff1f](?:(?<=[\n。\uff01\uff1f])\s*"
    r"|(?<!\b[A-Z]\.)(?<!\b(?:Mr|Dr|St|Mt|Ms|vs|Jr)\.)(?<!\bMrs\.)(?<!\b[ie]\.[eg]\.)(?<!\.\.)[*\"”]* +"
    r"|(?<=[A-Z]\.) +(?=(?:The|It|This|So|Option|Therefore|Thus|But|I)\b))"
)
_LIST_MARKER = re.compile(r"(?m)^[ \t]*(?:#+ |[-*•] (?!\d)|(?:\*\*)?\d{1,2}[.)] (?=\D))+")
_CONCLUSION = re.compile(
    r"(?i)\W*(?:so|therefore|thus|hence|consequently|in (?:conclusion|summary|total|short)|overall|actually|"
    r"(?:no|wait|sorry|oops), )(?:\b|(?<= ))|.*?[,;] (?:so|therefore|thus|hence|we (?:can )?conclude)\b|"
    r"\W*(?:所以|因此)"
)
_NEGATION = re.compile(
    r"(?i)(?:(?:\bnot|n['’]t|\bcannot|\bnever) (?:think|believe|say|sure|true|the case|know (?:if|whether))\b"
    r"[^,;:.]{0,30}"
    r"|\bdoubt(?<!no doubt)(?<!a doubt) [^,;:.]{0,30}"
    r"|(?:\bnot|n['’]t|\bcannot|\bnever|\bneither|\bnor|\brather than|\binstead of|\bunlike|\bexcept|"
    r"\brul(?:e|es|ed|ing) out|\beliminate|\bexclude|\bnicht|\bpas)\b"
    r"(?! only| just)(?:\W{1,3}(?!(?:is|was|are|were)\b)\w+){0,3}|不是|并非)\W{0,4}$"
)
_NEGATION_KEYWORD = re.compile(r"no[tr]|n['’]t|never|neither|doubt|rather|instead|unlike|ex|out|elim|nicht|pas|不|非")
_CLAUSE_BREAK = re.compile(r"(?i)[,;:.!?\n—–]| - |\b(?:but|because|since|so)\b")
_REJECTION = re.compile(
    r"(?i)[^\w,;.\n]{0,4}(?:(?:is|was|are|would be|seems) (?:\w+ly |also )?(?:wrong|incorrect|false|too|ruled out)\b|"
    r"(?:is|was|are|does|can|could)(?: ?not|n['’]t)\b(?! only| just))"
)
# These bound the time spent on an output that loops.
_MAX_MARKS, _MAX_STATEMENT_CHARACTERS, _MAX_SENTENCE_CHARACTERS = 20, 4000, 1000


class AnswerStatement(NamedTuple):
    text: str
    rule: str

    @property
    def is_delimited(self) -> bool:
        """Whether all of `text` is the answer, as in a box.

        After an answer phrase, `text` may include an explanation.
        """
        return self.rule in (BOXED, ANSWER_TAG)


def find_statements(response: str) -> Iterator[AnswerStatement]:
    """Yield the explicitly marked answers in `response`, last first."""
    lowered = response.lower()
    starts = [start for keyword in _MARK_KEYWORDS if (start := lowered.find(keyword)) >= 0]
    if not starts:
        return
    first = max(0, min(starts) - 20) if len(lowered) == len(response) else 0
    marks = list(_MARK.finditer(response, first))[-_MAX_MARKS:]
    while marks:
        mark = marks.pop()
        rest = response[mark.end() : mark.end() + _MAX_STATEMENT_CHARACTERS]
        if mark["box"]:
            statement = AnswerStatement(_join_boxes(response, mark, marks), BOXED)
        elif mark["tag"]:
            statement = AnswerStatement(rest.partition("</")[0].strip(), ANSWER_TAG)
        elif mark["hashes"]:
            line, _, below = rest.strip().partition("\n")
            statement = AnswerStatement("" if below and _HEADING.match(line) else line, HASH_MARK)
        else:
            statement = AnswerStatement(_read_after_phrase(response, mark, rest), ANSWER_PHRASE)
        if correction := _CORRECTION.search(rest):
            yield AnswerStatement(correction[1], "correction")
        if statement.text:
            yield statement


def split_sentences(text: str) -> list[str]:
    """Split `text` into sentences and lines, without list and heading markers."""
    if "\n" in text or not text[:1].isalpha():
        text = _LIST_MARKER.sub("", text)
    sentences, start = [], 0
    for match in _SENTENCE_END.finditer(text):
        sentences.append(text[start : match.end()].strip())
        start = match.end()
    return [sentence for sentence in [*sentences, text[start:].strip()] if sentence]


def split_assertive_sentences(text: str) -> list[str]:
    """Return the sentences of `text` that are not questions. The middle of a very long text is skipped."""
    if len(text) > 2 * _MAX_STATEMENT_CHARACTERS:
        text = f"{text[:_MAX_STATEMENT_CHARACTERS]}\n{text[-_MAX_STATEMENT_CHARACTERS:]}"
    return [
        _shorten_sentence(sentence)
        for sentence in split_sentences(text)
        if not sentence.rstrip('*"”').endswith(("?", "？"))
    ]


def is_conclusion(sentence: str) -> bool:
    return bool(_CONCLUSION.match(sentence))


def is_negated(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is negated, as in "not Lima" and "Lima is wrong"."""
    before = text[max(0, start - 60) : start]
    is_denied = _NEGATION_KEYWORD.search(before.lower()) and _NEGATION.search(_CLAUSE_BREAK.split(before)[-1])
    return bool(is_denied or _REJECTION.match(text, end))


def find_closing_brace(text: str, start: int) -> int | None:
    """Return the index of the brace that closes `text[start]`, or None."""
    depth = 0
    for brace in _BRACE.finditer(text, start, start + _MAX_STATEMENT_CHARACTERS):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _shorten_sentence(sentence: str) -> str:
    half = _MAX_SENTENCE_CHARACTERS // 2
    return sentence if len(sentence) <= 2 * half else f"{sentence[:half]} … {sentence[-half:]}"


def _read_box(response: str, start: int) -> tuple[str, int]:
    """Return the content and end index of the box whose command ends at `start`. An unclosed box has empty content."""
    if not (opening := re.compile(r"\s*\{| +([^\s$]+)").match(response, start)):
        return "", start
    if opening[1]:
        return opening[1].rstrip("."), opening.end()
    closing = find_closing_brace(response, opening.end() - 1)
    return ("", start) if closing is None else (response[opening.end() : closing].strip(), closing + 1)


def _join_boxes(response: str, last: re.Match[str], earlier: list[re.Match[str]]) -> str:
    """Join the box at `last` with the adjacent boxes before it into one answer.

    Joined boxes are removed from `earlier`.
    """
    contents = [_read_box(response, last.end())[0]]
    while earlier and earlier[-1]["box"]:
        content, end = _read_box(response, earlier[-1].end())
        if end > last.start() or "\n\n" in response[end : last.start()]:
            break
        if not _BOX_SEPARATOR.fullmatch(response, end, last.start()):
            break
        contents.insert(0, content)
        last = earlier.pop()
    return ", ".join(dict.fromkeys(filter(None, contents)))


def _read_after_phrase(response: str, mark: re.Match[str], rest: str) -> str:
    if mark[0][-1] not in ":：=" and rest.startswith("\n") and not re.search(r"\s(?:is|are|be)$", mark[0]):
        heading = response[response.rfind("\n", 0, mark.start()) + 1 : mark.start()]
        if heading.strip("#*_ ").lower() not in ("", "final"):
            return ""  # a line that merely ends in the word "answer"
    if mark[0].endswith('":') and (value := _JSON_STRING.match(rest)):
        return value[1]
    rest = _ANSWER_PREFIX.sub("", rest, count=1)
    if display := _DISPLAY_MATH.match(rest):
        return display[0]
    line, _, below = rest.partition("\n")
    if line.rstrip("* ").endswith(":"):
        return ""  # the line introduces a derivation
    sentence = next(iter(split_sentences(line)), "") if not re.match(r"\d+\. ", line) else line.partition(" ")[0]
    if len(line) < 30 and re.match(r"(?:[-*•]|1[.)]) \D", line) and re.match(r"\s*(?:[-*•]|2[.)]) ", below):
        return ", ".join(split_sentences(rest.partition("\n\n")[0]))
    is_question = sentence.endswith("?") and any(character.isalnum() for character in sentence)
    return "" if is_question or _NO_STATEMENT.match(sentence) else sentence
