"""The base class of the stages that constrain the output to a formal language."""

from typing import Any

import numpy as np
import torch

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.distribution import annotate_stage_errors
from samplerlab.samplers.grammar import matcher
from samplerlab.samplers.grammar.matcher import GrammarMatcher, LarkGrammar
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing.literals import MAX_TEXT_LENGTH, format_literal
from samplerlab.samplers.stage import Rows, Stage, SurprisalFeedback

MAX_GRAMMAR_LENGTH = MAX_TEXT_LENGTH // 2  # leaves room for the rest of the chain's text


class GrammarConstraint(Stage):
    """Masks the tokens that the grammar from `build_grammar` rejects. Only the output is matched, not the prompt."""

    kind = "Constrain"
    can_remove_all = True

    def __init__(self, /, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        with annotate_stage_errors(self):
            if (length := sum(len(format_literal(value)) for value in self.values.values())) > MAX_GRAMMAR_LENGTH:
                raise ValueError(f"it is {length:,} characters long; the limit is {MAX_GRAMMAR_LENGTH:,}")
            self._grammar = self.build_grammar()
            matcher.validate_grammar(self._grammar)

    def build_grammar(self) -> LarkGrammar:
        raise NotImplementedError

    def start(self, history: TokenHistory) -> GrammarMatcher:
        return GrammarMatcher.from_grammar(history.require_vocabulary(), self._grammar)

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        allowed = np.stack([state.compute_token_mask()[: candidates.vocab_size] for state in rows.states])
        return candidates.apply_mask(
            candidates.gather_from_vocab(candidates.to_tensor(allowed, torch.bool)) & candidates.kept_mask
        )

    def accept(self, state: GrammarMatcher, token: int, feedback: SurprisalFeedback | None) -> GrammarMatcher:
        state.accept_token(token)
        return state

    def copy(self, state: GrammarMatcher) -> GrammarMatcher:
        return state.copy()
