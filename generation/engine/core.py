"""The engine loop. One thread owns the backend; jobs are added, and other calls are run, between its steps."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import torch

from samplerlab.generation.backends.protocol import Backend
from samplerlab.generation.engine.job import GenerationJob
from samplerlab.generation.engine.logits_cache import LogitsCache
from samplerlab.generation.engine.scheduler import Scheduler
from samplerlab.generation.runtime.thread_pool import release_openmp_threads

MAX_INTERACTIVE_SEQUENCES = 16
_IDLE_SECONDS = 0.1
_INTERACTIVE_TIME_RATIO = 6  # the time given to interactive jobs for each second of bulk jobs, while both have work


class Engine:
    """Runs jobs on one backend, with one scheduler for interactive jobs and another for bulk jobs.

    A step of a bulk job takes many times as long as an interactive one, so a shared batch would delay the app.
    """

    def __init__(
        self, backend: Backend, vocab_size: int, logits_cache: LogitsCache, executor: ThreadPoolExecutor
    ) -> None:
        self._executor = executor
        self._interactive_scheduler = Scheduler(backend, vocab_size, logits_cache)
        self._bulk_scheduler = Scheduler(backend, vocab_size, logits_cache)
        self._priority_credit_seconds = 0.0  # the time that interactive jobs may use before the next bulk step
        self._stepping_thread_id: int | None = None  # set during a step, from which a custom stage may call the model
        self._idle_timer = threading.Timer(0, bool)

    def submit_job(self, job: GenerationJob) -> None:
        if self._stepping_thread_id == threading.get_ident():
            raise ValueError("a stage cannot generate with the model that is running it; model.logits works")
        release_openmp_threads()
        self._executor.submit(self._add_job, job)

    def run_on_thread[T](self, function: Callable[[], T]) -> T:
        """Call `function` on the engine thread, between two steps, and return its result."""
        if self._stepping_thread_id == threading.get_ident():
            return function()
        self._idle_timer.cancel()
        try:
            return self._executor.submit(torch.inference_mode()(function)).result()
        finally:
            self._restart_idle_timer()

    def _restart_idle_timer(self) -> None:
        """Release the engine thread's OpenMP threads after a delay, so that consecutive calls can reuse them."""
        self._idle_timer.cancel()
        timer = threading.Timer(_IDLE_SECONDS, _try_submit, (self._executor, release_openmp_threads))
        timer.daemon, self._idle_timer = True, timer
        with suppress(RuntimeError):
            timer.start()

    def _add_job(self, job: GenerationJob) -> None:
        was_idle = not (self._interactive_scheduler.jobs or self._bulk_scheduler.jobs)
        try:
            is_interactive = job.request.is_interactive or job.request.sequence_count <= MAX_INTERACTIVE_SEQUENCES
            (self._interactive_scheduler if is_interactive else self._bulk_scheduler).add_job(job)
        except BaseException as error:  # this call's future is never read, so the job must report the error
            job.error = error
            job.update_status()
            return
        if was_idle:
            _try_submit(self._executor, self._run_step)

    def _run_step(self) -> None:
        interactive, bulk = self._interactive_scheduler, self._bulk_scheduler
        scheduler = interactive if interactive.jobs and (self._priority_credit_seconds > 0 or not bulk.jobs) else bulk
        start_time, self._stepping_thread_id = time.perf_counter(), threading.get_ident()
        with torch.inference_mode():
            scheduler.run_step()
        elapsed_seconds, self._stepping_thread_id = time.perf_counter() - start_time, None
        if scheduler is bulk:
            self._priority_credit_seconds = elapsed_seconds * _INTERACTIVE_TIME_RATIO
        else:
            self._priority_credit_seconds -= elapsed_seconds
        if interactive.jobs or bulk.jobs:
            _try_submit(self._executor, self._run_step)
        else:
            self._restart_idle_timer()


def _try_submit(executor: ThreadPoolExecutor, function: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # the interpreter is shutting down
        executor.submit(function)
