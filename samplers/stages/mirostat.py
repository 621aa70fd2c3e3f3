from math import log
from typing import Any

import torch
from torch import Tensor

from samplerlab.samplers.candidates import BITS_PER_NAT, Candidates
from samplerlab.samplers.history.token_history import TokenHistory
from samplerlab.samplers.operations import kernels
from samplerlab.samplers.parsing import parameters
from samplerlab.samplers.stage import Rows, Stage, SurprisalFeedback


class _MirostatBase(Stage):
    """Adjusts the maximum surprisal mu so that the accepted tokens average `tau` bits. The stage's state is mu."""

    kind = "Pick"
    needs_feedback = True
    by_row = ("tau", "eta")  # `apply` depends on them only through the state
    source = "Basu et al. 2021, llama.cpp"

    tau: float = parameters.number("The target surprisal in bits.", 0, 1000, default=5, slider=(0, 10, 0.1))
    eta: float = parameters.number(
        "The learning rate with which mu is updated after each token.", 0, 1000, default=0.1, slider=(0, 1, 0.01)
    )
    feedback: str

    def start(self, history: TokenHistory) -> float:
        return 2 * self.tau

    def accept(self, state: float, token: int, feedback: SurprisalFeedback | None) -> float:
        assert feedback is not None
        return state - self.eta * ((feedback.after if self.feedback == "after" else feedback.before) - self.tau)

    def get_mu(self, state: float) -> float:
        return state


def _define_feedback() -> Any:
    help = "Measure surprisal after truncation, as llama.cpp does, or before it, as the paper does."
    return parameters.choice(help, ("after", "before"), default="after", advanced=True)


class Mirostat(_MirostatBase):
    """Keep the mean surprisal (-log₂ p) near a target, by choosing a top-k at each step from a fitted Zipf curve."""

    name, example = "mirostat", "mirostat(5, 0.1)"
    formula = (
        "Fit the Zipf exponent s to the top m tokens. With ε = s − 1, keep k = ⌊(ε · 2^mu / (1 − V^−ε))^(1/s)⌋ "
        "tokens, from 1 to V. mu starts at 2 · tau; after a token of surprisal S bits, mu′ = mu − eta · (S − tau)."
    )

    m: int = parameters.integer(
        "The number of top tokens used to fit the Zipf exponent.", 2, default=100, advanced=True, slider=(2, 200, 1)
    )
    feedback: str = _define_feedback()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        logit_differences = -kernels.to_accumulator_dtype(candidates.find_top_k(self.m)[0]).diff()
        dtype, device = logit_differences.dtype, logit_differences.device
        ranks = torch.arange(1, logit_differences.shape[1] + 1, dtype=dtype, device=device)
        log_rank_ratios = ranks.reciprocal().log1p_() * logit_differences.isfinite()
        # Least squares through the origin: each logit difference is the exponent times the log of its rank ratio.
        products = log_rank_ratios * logit_differences.nan_to_num(0, posinf=0)
        exponents = (products.sum(1) / log_rank_ratios.square().sum(1)).nan_to_num_(0)
        mus = candidates.to_column(rows.states, dtype)
        return candidates.keep_best(_estimate_zipf_counts(exponents[:, None], mus, candidates.vocab_size))


def _estimate_zipf_counts(exponents: Tensor, mus: Tensor, vocabulary_size: int) -> Tensor:
    """Return Mirostat's k [B, 1]. It is computed in log space to avoid overflow, with limits at exponents 0 and 1."""
    epsilon, log_size = exponents - 1, log(max(vocabulary_size, 2))
    scale = (epsilon / -(epsilon * -log_size).expm1_()).nan_to_num_(1 / log_size)
    log_count = scale.log_().add_(mus, alpha=1 / BITS_PER_NAT).div_(exponents.clamp(min=1e-30))
    return log_count.exp_().clamp_(1, vocabulary_size).long()


class MirostatV2(_MirostatBase):
    """Keep the mean surprisal (-log₂ p) near a target, by removing the tokens whose surprisal exceeds a limit, mu."""

    name, example = "mirostat_v2", "mirostat_v2(5, 0.1)"
    formula = (
        "Keep −log₂ pᵢ ≤ mu, and at least one token. mu starts at 2 · tau; after a token of surprisal S bits, "
        "mu′ = mu − eta · (S − tau)."
    )

    feedback: str = _define_feedback()

    def apply(self, candidates: Candidates, rows: Rows) -> Candidates:
        return candidates.keep_within_gap(candidates.to_gap(candidates.to_column(rows.states) / -BITS_PER_NAT), 1)
