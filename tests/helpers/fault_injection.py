"""Runs the command line on the word model in a child process, which is killed or paused at an exact point."""

import multiprocessing
import os
import signal
import sys
from itertools import count

from word_model import create_word_model

from samplerlab.analysis.runs import units
from samplerlab.analysis.storage import directory, file_io
from samplerlab.cli import main
from samplerlab.generation.loading import loader

# The pytest process has threads, so it cannot be forked. The fork server only preloads the slow imports.
FORKSERVER = multiprocessing.get_context("forkserver")
_SLOW_IMPORTS = [
    "samplerlab.analysis.tuning.tuner",
    "samplerlab.analysis.tuning.report",
    "samplerlab.generation.loading.loader",
    "samplerlab.generation.loading.transformers_loader",
]
FORKSERVER.set_forkserver_preload(
    [*_SLOW_IMPORTS, "samplerlab.analysis.reports.exports", "transformers.models.llama", "optuna"]
)


def run_until_killed(arguments, event_type, event_index):
    """Run the command and kill it at event `event_index`.

    Events are model "steps" or executed "lines" of storage code.
    """
    event_counter = count()

    def count_event():
        if next(event_counter) == event_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def trace_storage_code(frame, event, argument):
        if frame.f_code.co_filename not in (directory.__file__, file_io.__file__):
            return None
        count_event()
        return trace_storage_code

    if event_type == "lines":
        sys.settrace(trace_storage_code)
    _run_command(arguments, count_event if event_type == "steps" else lambda: None)


def run_paused(arguments, started, resumed):
    _run_command(arguments, lambda: (started.set(), resumed.wait()))


def _run_command(arguments, on_step):
    model = create_word_model()
    logits = model.client.backend.function
    model.client.backend.function = lambda tokens: (on_step(), logits(tokens))[1]
    units.compute_probe_surprisals = lambda model: []  # so that only generation and scoring count as steps
    loader.load_model = lambda name, **options: model
    status = main(arguments)
    assert "ray" not in sys.modules
    sys.exit(status)
