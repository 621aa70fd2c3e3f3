"""Stages declared with `sl.stage` and `sl.token_filter`."""

from functools import partial

import numpy as np
import pytest
import torch
from toy_vocabulary import build_toy_vocabulary

import samplerlab as sl
from samplerlab.samplers.custom.function_stages import load_stages

pytestmark = pytest.mark.usefixtures("restore_stage_registry")
LOGITS = np.log([0.4, 0.3, 0.2, 0.1])


def test_a_function_gets_its_parameters_and_every_token_so_far():
    @sl.stage
    def scale_seen(logits, tokens, factor=sl.number("How much.", 0, 4, default=2, off=1)):  # noqa: B008
        """Scale the probability of tokens that were seen."""
        logits[tokens] += np.log(factor)
        return logits

    sequence = sl.Chain.parse("scale_seen(3)").start([2])
    sequence.accept(3)
    assert sequence.probs(LOGITS) == pytest.approx(np.array([4, 3, 6, 3]) / 16)
    assert (scale_seen.example, scale_seen.__doc__[:5]) == ("scale_seen(factor=2)", "Scale")
    assert [str(chain) for chain in sl.Chain.grid("scale_seen([1, 2])")] == ["scale_seen(1)", "scale_seen(2)"]
    with pytest.raises(ValueError, match="scale_seen: factor must be a number from 0 to 4"):
        sl.Chain.parse("scale_seen(5)")


def test_plain_defaults_declare_parameters():
    @sl.stage
    def edit_logits(logits, tokens, a=-1, b=0.5, c=True, d="x"):
        pass

    assert [parameter.kind for parameter in edit_logits.parameters.values()] == ["integer", "number", "choice", "text"]
    assert str(sl.Chain.parse("edit_logits")) == edit_logits.example == 'edit_logits(a=-1, b=0.5, c=true, d="x")'


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda logits: None, [4 / 9, 3 / 9, 2 / 9, 0]),
        (lambda logits: logits.__setitem__(0, -np.inf), [0, 0.6, 0.4, 0]),
        (lambda logits: np.zeros(4), [1 / 3, 1 / 3, 1 / 3, 0]),
        (lambda logits: logits * 0, [1 / 3, 1 / 3, 1 / 3, 0]),
        (lambda logits: np.log([1, 2, 1, 1])[::-1], [0.25, 0.25, 0.5, 0]),
        (lambda logits: torch.tensor([0, np.inf, 0, np.inf]), [0, 1, 0, 0]),
    ],
)
def test_a_function_receives_dense_logits_and_cannot_restore_a_removed_token(body, expected):
    @sl.stage
    def edit_logits(logits, tokens):
        assert logits.shape == (4,) and logits[3] == -np.inf
        return body(logits)

    logits = torch.tensor([0.4, 0.3, 0.2, 0]).log().repeat(2, 1)
    for text in ("edit_logits", "top_k(3) | edit_logits"):
        assert sl.Chain.parse(text).probs(logits).numpy() == pytest.approx(np.array([expected] * 2))
    assert torch.equal(logits[0], torch.tensor([0.4, 0.3, 0.2, 0]).log())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda logits: 1 / 0, "edit_logits: the function raised ZeroDivisionError"),
        (lambda logits: logits[:2], "edit_logits: the function must return None, or a tensor or array of 4 logits"),
        (lambda logits: logits * np.nan, "edit_logits: the function returned NaN"),
        (lambda logits: logits - np.inf, "edit_logits leaves no token"),
    ],
)
def test_an_error_in_a_function_names_the_stage(body, message):
    @sl.stage
    def edit_logits(logits, tokens):
        return body(logits)

    with pytest.raises(ValueError, match=message):
        sl.Chain.parse("edit_logits").probs(LOGITS)


def test_a_token_filter_is_called_once_per_token_and_appears_in_the_trace():
    called_ids = []

    @sl.token_filter
    def exclude_letter(token_id, vocab, letter="e"):
        called_ids.append(token_id)
        return letter.encode() not in vocab.pieces[token_id]

    chain, vocab = sl.Chain.parse("top_k(5) | exclude_letter"), build_toy_vocabulary()
    for _ in range(2):
        trace = chain.trace(-np.arange(300), vocab=vocab)
    assert vocab.decode(np.flatnonzero(trace.kept)) == "th" and trace.removed_by[:6].tolist() == [1, 1, 1, -1, 1, 0]
    assert called_ids == list(range(300))
    with pytest.raises(ValueError, match="exclude_letter: needs the model's vocabulary"):
        chain.probs(LOGITS)


def test_invalid_declarations_are_rejected():
    def top_k(logits, tokens): ...
    def skip_tokens(logits): ...
    def skip_default(logits, tokens, amount): ...
    def use_reserved_name(logits, tokens, name="x"): ...

    expected_errors = {
        top_k: "taken",
        skip_tokens: "must take",
        skip_default: "give amount a default",
        use_reserved_name: "cannot be called name",
    }
    for function, message in (
        expected_errors | {lambda logits, tokens: None: "not valid", partial(skip_default): "def"}
    ).items():
        with pytest.raises(ValueError, match=message):
            sl.stage(function)


def test_a_stage_file_can_be_loaded_and_reloaded(tmp_path):
    path, chains = tmp_path / "stages.py", []
    for kept in (1, 2):
        path.write_text(f"import samplerlab as sl\nKEPT = {kept}\n@sl.token_filter\ndef only(t): return t == KEPT")
        load_stages(path)
        chains.append(sl.Chain.parse("only"))
    assert [chain.sample(LOGITS) for chain in chains] == [1, 2] and chains[0] != chains[1]
    path.write_text("def broken(")
    with pytest.raises(ValueError, match=r"stages\.py raised SyntaxError"):
        load_stages(path)
    with pytest.raises(ValueError, match="stages: there is no file"):
        load_stages(tmp_path / "absent.py")
