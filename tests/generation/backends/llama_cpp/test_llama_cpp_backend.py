"""Sequence operations, the KV cache's growth and the worker process of the llama.cpp backend."""

import gc
import os
import random
import signal
import subprocess
import sys
import threading

import psutil
import pytest
import torch
from tiny_gguf import PIECES, write_tiny_gguf

import samplerlab as sl
from samplerlab.generation.backends.protocol import Segment

pytest.importorskip("cyllama")
pytestmark = pytest.mark.slow
TOLERANCE = 0.01  # in total variation; the KV cache has 16 bits, and a wrong token moves these models by over 0.1


def load_variant(directory, variant="llama"):
    return sl.load_model(write_tiny_gguf(directory / f"{variant}.gguf", variant), device="cpu")


@pytest.fixture(scope="module", params=["llama", "sliding_window", "recurrent", "hybrid"])
def backend(request, tmp_path_factory):
    return load_variant(tmp_path_factory.mktemp("gguf"), request.param).client.backend


def compute_fresh_logits(backend, token_ids, output_count=1):
    context = backend.create_context()
    return context.run_forward([Segment(context.create_sequence(), token_ids, output_count)])


def assert_same_distributions(actual, expected):
    assert (actual.softmax(-1) - expected.softmax(-1)).abs().sum(-1).max() / 2 < TOLERANCE


def draw_tokens(generator, count):
    return [generator.randrange(3, len(PIECES)) for _ in range(count)]


def test_random_operations_give_the_logits_of_a_fresh_prefill(backend):
    generator, context, expected_tokens = random.Random(0), backend.create_context(), {}
    for step in range(24):  # the sequences outgrow one llama.cpp context, and the tokens its first KV cache
        for _ in range(12):
            sequence_id, choice = generator.choice([*expected_tokens] or [None]), generator.random()
            if sequence_id is None or choice < 0.1:
                expected_tokens[context.create_sequence()] = []
            elif choice < 0.6:
                expected_tokens[context.fork_sequence(sequence_id)] = expected_tokens[sequence_id].copy()
            elif choice < 0.75:
                context.truncate_sequence(
                    sequence_id, length := generator.randint(0, len(expected_tokens[sequence_id]))
                )
                del expected_tokens[sequence_id][length:]
            else:
                context.free_sequence(sequence_id)
                del expected_tokens[sequence_id]
        segments = []
        for sequence_id in generator.sample([*expected_tokens], max(1, len(expected_tokens) * 3 // 4)):
            tokens = draw_tokens(generator, generator.choice([1, 1, 2, 9]))
            segments.append(Segment(sequence_id, tokens, generator.randint(1, len(tokens))))
            expected_tokens[sequence_id] += tokens
        logits = context.run_forward(segments)
        if step % 4 == 3:
            expected = [compute_fresh_logits(backend, expected_tokens[s.sequence_id], s.output_count) for s in segments]
            assert_same_distributions(logits, torch.cat(expected))
    assert len(expected_tokens) > 64


def test_long_sequence_is_chunked_and_can_be_truncated(backend):
    tokens, context = draw_tokens(random.Random(1), 1400), backend.create_context()
    expected, sequence_id = compute_fresh_logits(backend, tokens, len(tokens)), context.create_sequence()
    rows = [context.run_forward([Segment(sequence_id, tokens[i : i + 100], 100)]) for i in range(0, len(tokens), 100)]
    assert_same_distributions(torch.cat(rows), expected)
    context.truncate_sequence(sequence_id, 20)  # before the sliding window, whose slots have been reused
    assert_same_distributions(context.run_forward([Segment(sequence_id, tokens[20:22], 2)]), expected[20:22])


def test_more_forks_than_one_llama_cpp_context_holds(backend):
    context = backend.create_context()
    context.run_forward([Segment(root_id := context.create_sequence(), [5, 6, 7])])
    logits = context.run_forward([Segment(context.fork_sequence(root_id), [token]) for token in range(300)])
    expected = [compute_fresh_logits(backend, [5, 6, 7, token]) for token in range(0, 300, 23)]
    assert_same_distributions(logits[::23], torch.cat(expected))


def test_logits_are_read_from_the_buffer_and_equal_the_bindings_lists(tmp_path):
    script = """
import sys
from array import array
from cyllama.llama import llama_cpp
from samplerlab.generation.backends.llama_cpp.worker.weights import LoadedWeights

weights = LoadedWeights(sys.argv[1], "cpu", 1, True)
context, batch = weights.create_context(256, 4), llama_cpp.LlamaBatch(n_tokens=9, embd=0, n_seq_max=1)
for index in range(9):  # a recurrent model computes these rows in another order
    batch.add(10 + index, index % 3, [index // 3], True)
context.decode(batch)
rows = weights.logits_reader.read_logits(context, list(range(9)), weights.vocab_size)
assert not isinstance(rows.obj, bytes), "the buffer was not found"
assert bytes(rows) == b"".join(array("f", context.get_logits_ith(index)) for index in range(9))
assert "torch" not in sys.modules
"""
    path = write_tiny_gguf(tmp_path / "a.gguf", "recurrent")
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-500:]


def test_a_crash_fails_the_running_request_and_the_model_recovers(tmp_path, monkeypatch):
    model = load_variant(tmp_path)
    worker, options = model.client.backend.worker, {"max_tokens": 8, "min_tokens": 8}
    [expected], receive_reply = sl.generate(model, "the cat", "greedy", **options), worker._receive_reply

    def abort_and_receive(*arguments):
        os.kill(worker.process_id, signal.SIGABRT)
        os.kill(worker.process_id, signal.SIGCONT)
        return receive_reply(*arguments)

    os.kill(worker.process_id, signal.SIGSTOP)  # so that it cannot reply first
    with monkeypatch.context() as patch, pytest.raises(ValueError, match=r"llama\.cpp stopped with SIGABRT"):
        patch.setattr(worker, "_receive_reply", abort_and_receive)
        sl.generate(model, "the cat", "greedy", **options)
    assert sl.generate(model, "the cat", "greedy", **options)[0].token_ids == expected.token_ids


def test_an_abort_in_the_tokenizer_is_reported_and_the_next_prompt_works(tmp_path):
    model = load_variant(tmp_path)
    expected = model.encode_prompt("the cat")
    with pytest.raises(ValueError, match=r"llama\.cpp stopped with SIGABRT .*out_of_range"):
        model.encode_prompt("é")  # the vocabulary lacks its byte tokens, which llama.cpp does not check
    assert model.encode_prompt("the cat") == expected


def test_sequences_survive_a_worker_that_was_killed_while_idle(tmp_path):
    backend = load_variant(tmp_path).client.backend
    context = backend.create_context()
    context.run_forward([Segment(sequence_id := context.create_sequence(), [5, 6, 7])])
    backend.worker._process.kill()
    backend.worker._process.wait()
    logits = context.run_forward([Segment(context.fork_sequence(sequence_id), [8])])
    assert_same_distributions(logits, compute_fresh_logits(backend, [5, 6, 7, 8]))
    backend.worker.stop_process()
    write_tiny_gguf(tmp_path / "llama.gguf", "experts")
    with pytest.raises(ValueError, match="file has changed"):
        compute_fresh_logits(backend, [5])


def test_workers_exit_when_the_model_is_released(tmp_path):
    model = load_variant(tmp_path)
    sl.generate(model, "the cat", "greedy", max_tokens=2)
    processes = [psutil.Process(worker.process_id) for worker in (model.client.backend.worker, model.encoder.worker)]
    del model
    for _ in range(600):  # the engine thread drops its references after the last step
        gc.collect()
        if not any(process.is_running() for process in processes):
            return
        threading.Event().wait(0.1)
    pytest.fail("a worker is still running")
