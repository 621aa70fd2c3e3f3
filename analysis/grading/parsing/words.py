"""Normalizes text for comparison: removes case, Latin accents and punctuation, and writes numbers as digits."""

import re
import unicodedata

import regex

from samplerlab.analysis.grading.parsing.quantities import normalize_numbers
from samplerlab.analysis.metrics.words import UNSPACED_SCRIPTS

ARTICLES = ("a", "an", "the")
FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the of in on at to for from by with as and or but if so is are was were be been am do does did has have
        had it its this that these those there here what which who whom whose when where why how many much i you he she
        we they my your his her our their me him us them not no yes can could will would may might must should s t""",
    )
)
_LATIN_ACCENT = regex.compile(r"(?<=\p{Latin})\p{M}+")
# -3.5, C++ and the blood group A- keep their signs.
TOKEN = regex.compile(
    rf"(?i)[{UNSPACED_SCRIPTS}]\p{{M}}*|(?<![^\W{UNSPACED_SCRIPTS}])-?\d+(?:\.\d+)?(?![^\W{UNSPACED_SCRIPTS}])"
    rf"|[^\W_{UNSPACED_SCRIPTS}]+(?:[+#]+(?!\w)|(?<=\b[abo]{{1,2}})-(?![\w-]))?"
)
_WORD = re.compile(r"[^\W\d_]+")


def remove_accents(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _LATIN_ACCENT.sub("", unicodedata.normalize("NFKD", text)))


def tokenize_words(text: str) -> list[str]:
    return TOKEN.findall(normalize_numbers(remove_accents(text).casefold()))


def normalize_text(text: str) -> str:
    """Return the words of `text` without articles, joined by spaces.

    If only articles or symbols occur, they are kept.
    """
    tokens = tokenize_words(text)
    return " ".join([token for token in tokens if token not in ARTICLES] or tokens or text.casefold().split())


def get_content_stems(text: str) -> frozenset[str]:
    """Return the first five letters of each non-function word in `text`, so that "boil" matches "boils"."""
    words = _WORD.findall(text.casefold())
    return frozenset(word.removesuffix("s")[:5] for word in words if word not in FUNCTION_WORDS)
