from math import inf
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplerlab.samplers.candidates import Candidates
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.parsing.parameters import MISSING, is_token
from samplerlab.samplers.stage import Rows, Stage

_FINITE_BIAS = parameters.number(low=-1e30, high=1e30)


def _convert_biases(value: Any) -> Any:
    if not isinstance(value, dict) or not all(map(is_token, value)):
        return MISSING
    if any(_FINITE_BIAS.convert(b) is MISSING and not (isinstance(b, Real) and b == -inf) for b in value.values()):
        return MISSING
    return {token if isinstance(token, str) else int(token): float(bias) for token, bias in value.items()}


class LogitBias(Stage):
    """Add a fixed bias to the logits of chosen tokens. A string is tokenized as written, and each token is biased."""

    name, kind, example = "logit_bias", "Reshape", 'logit_bias({" the": -2})'
    formula = "z′ = z + bias. Biases for the same token are summed."
    source = "OpenAI API, llama.cpp"
    can_remove_all = True

    bias: dict[int | str, float] = parameters.define_literal(
        "Token ids or text, each with its bias; -inf removes the token.",
        'a dict from token ids or text to numbers or -inf, such as {13: 2, " cat": -inf}',
        _convert_biases,
        off={},
    )

    def start(self, history: TokenHistory) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        totals: dict[int, float] = {}
        for entry, bias in self.bias.items():
            for token in history.resolve_token_ids(entry):
                totals[token] = totals.get(token, 0) + bias
        return np.array(list(totals), dtype=np.int64), np.array(list(totals.values()))

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        biases = candidates.to_tensor(np.concatenate([biases for _, biases in rows.states]))
        return candidates.update_logits(
            [ids for ids, _ in rows.states], lambda logits: logits + biases, can_remove=True
        )
