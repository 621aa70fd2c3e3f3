import re
from typing import NamedTuple

import numpy as np

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage
from samplerlab.samplers.vocabulary import Vocabulary


class _WordIndex(NamedTuple):
    """The tokens that would complete one banned word."""

    containing_tokens: list[int]  # tokens that contain the word and the boundary before it
    completions: list[tuple[re.Pattern[bytes], list[int]]]  # by the pattern that the output must end in


def _index_word(vocab: Vocabulary, text: str) -> _WordIndex:
    word = text.encode()
    left_boundary = rb"(?<![A-Za-z0-9])" if word[:1].isalnum() else b""
    right_boundary = rb"(?![A-Za-z0-9])" if word[-1:].isalnum() else b""
    word_pattern = re.compile(left_boundary + re.escape(word) + right_boundary)
    containing_tokens = [
        token for token, piece in enumerate(vocab.pieces) if word in piece and word_pattern.search(piece, 1)
    ]
    completions = []
    for split_index in range(len(word)):
        suffix_pattern = re.compile(re.escape(word[split_index:]) + right_boundary)
        if tokens := [
            token
            for token in vocab.find_tokens_with_prefix(word[split_index:])
            if suffix_pattern.match(vocab.pieces[token])
        ]:
            completions.append((re.compile(left_boundary + re.escape(word[:split_index]) + rb"\Z"), tokens))
    return _WordIndex(containing_tokens, completions)


class Ban(Stage):
    """Remove the listed token ids, and prevent the listed words in every tokenization."""

    name, kind, example = "ban", "Constrain", 'ban(["the"])'
    formula = (
        "Remove each listed id, and each token that would make the output end in or contain a listed word. Matching "
        "is case-sensitive, and a match next to an ASCII letter or digit does not count as the word."
    )
    source = "transformers, vLLM"
    can_remove_all = True

    tokens: tuple[int | str, ...] = parameters.define_token_list("The token ids, words and phrases to ban.", off=())

    def start(self, history: TokenHistory) -> tuple[list[int], list[_WordIndex], int]:
        ids = [token for entry in self.tokens if isinstance(entry, int) for token in history.resolve_token_ids(entry)]
        words = [entry for entry in self.tokens if isinstance(entry, str)]
        word_indexes = [history.require_vocabulary().get_cached(_index_word, word) for word in words]
        return ids, word_indexes, max((len(word.encode()) for word in words), default=0)

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        banned = []
        for history, (ids, words, max_word_length) in zip(rows.histories, rows.states, strict=True):
            suffix = self._get_output_suffix(history, max_word_length) if words else b""
            tokens = set(ids).union(*(word.containing_tokens for word in words))
            tokens.update(
                *(token_ids for word in words for prefix, token_ids in word.completions if prefix.search(suffix))
            )
            banned.append(np.array(list(tokens), dtype=np.int64))
        return candidates.remove_tokens(banned)

    @staticmethod
    def _get_output_suffix(history: TokenHistory, min_length: int) -> bytes:
        """Return at least the last `min_length` bytes of the output, or all of it if it is shorter.

        The prompt is excluded, so that its last letter cannot hide a word boundary at the start of the output.
        """
        pieces, suffix = history.require_vocabulary().pieces, b""
        for token in history.get_window(-1, include_prompt=False)[::-1]:
            if len(suffix := pieces[token] + suffix) >= min_length:
                break
        return suffix
