"""Counts host-device transfers per decode step, on CPU tensors that report a CUDA device."""

import pytest
from mock_device import mock_device
from tiny_models import create_byte_tokenizer, create_random_network
from torch.overrides import TorchFunctionMode

import samplerlab as sl

READS = {"item", "tolist", "numpy", "nonzero", "cpu", "__int__", "__float__", "__bool__", "__index__"}
WRITES = {"tensor", "as_tensor", "new_tensor"}


class TransferCounter(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        self.count += function.__name__ in READS | WRITES
        return function(*arguments, **keywords or {})


@pytest.fixture(scope="module")
def model():
    tokenizer = create_byte_tokenizer(*(f"<{index}>" for index in range(2000)))
    return sl.load_model(create_random_network(vocab_size=len(tokenizer), initializer_range=1.0), tokenizer=tokenizer)


def count_transfers_per_step(model, chain, rows):
    counts = []
    for tokens in (3, 7):
        model.client.engine.run_on_thread((mode := TransferCounter()).__enter__)
        with mock_device("cuda"):
            sl.generate(model, "abc", chain, n=rows, max_tokens=tokens)
        model.client.engine.run_on_thread(lambda mode=mode: mode.__exit__(None, None, None))
        counts.append(mode.count)
    return (counts[1] - counts[0]) / 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "chain", ["temperature(2)", "min_p(0.1)", "top_k(5)", "top_p(0.9)", "typical(0.9)", "mirostat_v2"]
)
def test_a_step_makes_few_transfers_however_many_rows_it_has(model, chain):
    few, many = (count_transfers_per_step(model, chain, rows) for rows in (4, 100))
    assert 0 < many <= min(few + 2, 16)
