"""Invariants of every stage. A new stage is included as soon as it is registered."""

import numpy as np
import pytest
import torch
from distributions import make_varied_logits, run_batch
from stage_settings import BUILT_IN_STAGES, SAMPLING_STAGES, build_example_stage, generate_stage_variants
from toy_vocabulary import build_toy_vocabulary

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.distribution import ConflictError
from samplerlab.samplers.operations.logits import compute_dense_probs
from samplerlab.samplers.parsing.parameters import MISSING
from samplerlab.samplers.trace import KEPT, MASKED_IN_INPUT

PREFIX_CHAINS = {"alone": "", "after truncation": "min_p(0.01) | top_k(90)", "after xtc": "xtc(0.4, 0.02)"}
every_stage = pytest.mark.parametrize("name", SAMPLING_STAGES)


def start_sequences(chain, rows):
    """Return one sequence for each of `rows`, with a distinct prompt that repeats the row's top tokens."""
    top_ids = rows.topk(3).indices.tolist()
    vocab = build_toy_vocabulary(rows.shape[1])
    return [chain.start((ids * 4)[row:], seed=3, sample=row, vocab=vocab) for row, ids in enumerate(top_ids)]


def check_step(chain, sequences, rows):
    """Assert that one batched step equals each sequence's unbatched step, and advance the sequences."""
    distribution = run_batch(sequences, rows)
    probs, tokens = compute_dense_probs(distribution.final_candidates, rows.shape[1]), distribution.draw_tokens()
    assert probs.isfinite().all() and (probs >= 0).all()
    np.testing.assert_allclose(probs.double().sum(1), 1, rtol=1e-5)
    for row, (sequence, feedback) in enumerate(zip(sequences, distribution.collect_feedback(tokens), strict=True)):
        if row in distribution.conflicts:
            assert chain.stages[-1].can_remove_all and chain.stages[-1].name in distribution.conflicts[row]
            with pytest.raises(ConflictError, match=chain.stages[-1].name):
                sequence.probs(rows[row])
            continue
        assert not probs[row, rows[row] == -np.inf].any()
        assert np.allclose(sequence.probs(rows[row]), probs[row], rtol=2e-5, atol=1e-35)
        unbatched, token = sequence.copy(), int(tokens[row])
        assert unbatched.sample(rows[row]) == token and probs[row, token] > 0
        if chain.needs_feedback:
            unbatched.accept(token)
        sequence.append_token(token, feedback)
        if chain.needs_feedback:
            assert np.isfinite(unbatched.stage_states[-1]) and unbatched.stage_states[-1] == pytest.approx(
                sequence.stage_states[-1], abs=1e-3
            )


@pytest.mark.slow
@every_stage
@pytest.mark.parametrize(
    ("width", "prefix", "variant_count", "step_count"),
    [(160, "alone", 1, 2), (700, "alone", 6, 1), (700, "after truncation", 2, 1), (700, "after xtc", 1, 1)],
)
def test_batched_distributions_are_valid_and_equal_unbatched_ones(name, width, prefix, variant_count, step_count):
    rows = make_varied_logits(width)
    for stage in generate_stage_variants(name, variant_count):
        chain = Chain([*Chain.parse(PREFIX_CHAINS[prefix]).stages, stage])
        sequences = start_sequences(chain, rows)
        for _ in range(step_count):
            try:
                check_step(chain, sequences, rows)
            except AssertionError as error:
                raise AssertionError(str(chain)) from error
    assert torch.equal(rows, make_varied_logits(width)), "the logits were modified"


@pytest.mark.slow
@every_stage
def test_batched_distributions_equal_unbatched_ones_on_a_large_vocabulary(name):
    chain, rows = Chain([build_example_stage(name)]), make_varied_logits(50257)
    check_step(chain, start_sequences(chain, rows), rows)
    assert torch.equal(rows, make_varied_logits(50257)), "the logits were modified"


@pytest.mark.slow
@every_stage
@pytest.mark.parametrize("before", ["temperature(1e-30)", "top_k(1) | dry(1000, 1000, 1)", "logit_bias({1: 9e29})"])
def test_extreme_logits_give_no_nan(name, before):
    rows = make_varied_logits(300)
    rows[0, :150], rows[2, 7] = torch.finfo(torch.float32).min, 1e36
    for stage in generate_stage_variants(name, 2):
        chain = Chain([*Chain.parse(before).stages, stage])
        sequences = [chain.start([int(row.argmax())] * 20, vocab=build_toy_vocabulary()) for row in rows]
        assert compute_dense_probs(run_batch(sequences, rows).final_candidates, 300).sum(1).tolist() == pytest.approx(
            [1] * 6
        ), chain


@pytest.mark.slow
@every_stage
@pytest.mark.parametrize("prefix", PREFIX_CHAINS)
def test_the_trace_agrees_with_the_probabilities(name, prefix):
    rows, stages = make_varied_logits(300), [*Chain.parse(PREFIX_CHAINS[prefix]).stages, build_example_stage(name)]
    chain = Chain(stages)
    sequences, earlier = start_sequences(chain, rows), start_sequences(Chain(stages[:-1]), rows)
    for row in set(range(len(rows))) - set(run_batch(sequences, rows).conflicts):
        trace, before = sequences[row].trace(rows[row]), earlier[row].trace(rows[row])
        last, removed = trace.effects[-1], before.kept & ~trace.kept
        assert np.array_equal(trace.probs, sequences[row].probs(rows[row]))
        assert not trace.probs[~trace.kept].any() and not (trace.kept & ~before.kept).any()
        assert np.array_equal(trace.removed_by, np.where(removed, len(stages) - 1, before.removed_by))
        assert np.array_equal(trace.removed_by == MASKED_IN_INPUT, rows[row] == -np.inf)
        assert (last.input_count, last.survivors) == (before.kept.sum(), np.sum(trace.removed_by == KEPT))
        assert last.mass_removed == pytest.approx(before.probs[removed].sum(), abs=1e-5)
        assert last.changed or np.allclose(trace.probs, before.probs)
        positive = trace.probs[trace.probs > 0].astype(np.float64)
        assert last.entropy == trace.entropy == pytest.approx(-(positive * np.log2(positive)).sum(), abs=1e-4)


@every_stage
def test_off_values_and_disabled_stages_have_no_effect(name):
    stage_class, rows = SAMPLING_STAGES[name], make_varied_logits(300)
    off = {key: parameter.off for key, parameter in stage_class.parameters.items() if parameter.off is not MISSING}
    stages = [stage_class(enabled=False, **build_example_stage(name).values)]
    stages += [stage_class(**stage.values | off) for stage in generate_stage_variants(name, 2) if off]
    for stage in stages:
        sequence = start_sequences(Chain([stage]), rows)[0]
        assert torch.equal(sequence.probs(rows[0]), Chain().probs(rows[0])), stage
        assert not sequence.trace(rows[0]).effects[0].changed


@pytest.mark.parametrize("name", BUILT_IN_STAGES)
def test_chain_text_round_trips(name):
    for stage in [
        *generate_stage_variants(name, 20),
        BUILT_IN_STAGES[name](enabled=False, **build_example_stage(name).values),
    ]:
        chain = Chain.parse(str(stage))
        assert chain == Chain([stage]) and hash(chain) == hash(Chain([stage]))
        assert (chain.stages[0].values, chain.stages[0].enabled) == (stage.values, stage.enabled)


@pytest.mark.parametrize("name", BUILT_IN_STAGES)
def test_the_declaration_is_complete(name):
    stage_class = BUILT_IN_STAGES[name]
    assert (
        stage_class.__doc__
        and stage_class.formula
        and type(build_example_stage(name)) is stage_class
        and not build_example_stage(name).is_noop
    )
    for key, parameter in stage_class.parameters.items():
        assert parameter.help, key
        assert parameter.slider or parameter.kind not in ("number", "integer"), key
        for value in (parameter.default, parameter.off, *(parameter.slider or ())[:2]):
            assert value is MISSING or parameter.convert(value) is not MISSING, (key, value)
