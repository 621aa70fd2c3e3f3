"""Under memory and CPU time limits, oversized input is rejected before it is read, and long input completes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mapped memory only on Linux"),
]

PRELUDE = """
import resource, sys, time, psutil, torch
import samplerlab as sl, samplerlab.analysis.inspection.text_score
def apply_limits(megabytes, cpu_seconds):
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + megabytes * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + cpu_seconds,) * 2)
"""
HELPERS_DIRECTORY = Path(__file__).parents[1] / "helpers"


def run_with_limits(script, *arguments, **options):
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=HELPERS_DIRECTORY, **options)
    assert result.returncode == 0, result.stderr
    return result


def test_a_5_gb_file_is_refused_without_being_read(tmp_path):
    with (path := tmp_path / "huge.txt").open("wb") as file:
        file.truncate(5 * 2**30)  # sparse
    script = """
from samplerlab.cli import main
apply_limits(300, 30)
path = sys.argv[1]
commands = [["score", path], ["score", "-"], ["generate", "-", "--chain", "greedy"]]
for arguments in [*commands, ["score", "--text", "a b", "--stages", path]]:
    assert main([*arguments, "--model", "./missing"]) == 1
"""
    with path.open("rb") as file:
        messages = run_with_limits(script, path, stdin=file).stderr.splitlines()
    assert len(messages) == 4 and all("the limit is" in message for message in messages), messages
    assert "huge.txt: it is too long: the limit is 1,000,000 characters" in messages[0]


def test_a_long_repetitive_text_is_scored_with_history_stages():
    script = """
from samplerlab.generation.backends.function_backend import create_function_model
from samplerlab.samplers.history.token_history import TokenHistory
del TokenHistory.count_tokens, TokenHistory.find_repeats  # these scan the whole history
vocab = sl.Vocabulary([bytes([byte]) for byte in range(256)], lambda text: list(text.encode()))
logits = torch.zeros(256)
model = create_function_model("uniform", vocab, lambda tokens: logits, context_length=256)
model.client.logits_cache.max_bytes = 0
apply_limits(300, 60)
score = sl.score(model, "abc" * 5_000, "penalties(frequency=0.1) | dry(0.8) | no_repeat_ngram(1000)")
print(score.get_removing_stage_names(*score.removed_by).count(None))
"""
    assert int(run_with_limits(script).stdout) == 999 + 3 - 1  # until the first 1000-gram recurs; token 0 is not scored


def test_continuations_stay_within_the_memory_budget():
    """Rows do not share their prompt, and each holds 50 MB: 32 of them would exceed the limit."""
    script = """
from samplerlab.generation.backends.function_backend import FunctionBackend, create_function_model
from samplerlab.generation.replay import continuations
from samplerlab.generation.runtime import memory
run_forward, row_counts = FunctionBackend.run_forward, []
def run_forward_with_cache(self, segments):
    row_counts.append(len(segments))
    torch.empty(row_counts[-1] * 50 * 2**20, dtype=torch.uint8)
    return run_forward(self, segments)
FunctionBackend.run_forward, FunctionBackend.bytes_per_token = run_forward_with_cache, 2**19
vocab = sl.Vocabulary([bytes([byte]) for byte in range(256)], list)
model = create_function_model("ramp", vocab, lambda tokens: -0.1 * torch.arange(256.0))
start = sl.Chain.parse("").start([1] * 97, vocab=vocab)
apply_limits(700, 30)
for budget in (210 * 2**20, 2**40):  # the second is wrong, as when another process takes the memory
    memory.get_batch_budget, row_counts[:] = lambda device: budget, []
    assert continuations.find_top_continuations(model, start, 3)[0].tokens == (0, 0, 0)
    print(max(row_counts), row_counts[-1])
"""
    assert run_with_limits(script).stdout.splitlines() == ["4 4", "32 8"]
