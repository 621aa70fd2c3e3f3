import itertools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

import samplerlab as sl
from samplerlab.generation.runtime import thread_pool


@pytest.mark.skipif(
    not thread_pool._load_gnu_openmp(os.getpid()) or torch.get_num_threads() < 2,
    reason="needs GNU OpenMP with at least two threads",
)
def test_submitting_a_request_releases_the_callers_openmp_threads(tiny_model):
    def get_thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    def run_caller():
        initial_thread_ids = get_thread_ids()
        torch.ones(10**6).exp()
        openmp_thread_ids = get_thread_ids() - initial_thread_ids
        assert openmp_thread_ids
        sl.generate(tiny_model, "a", "greedy", max_tokens=1)
        while openmp_thread_ids & get_thread_ids():  # the OS lists a thread briefly after it has exited
            assert next(poll_counter) < 500
            time.sleep(0.01)

    poll_counter = itertools.count()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(run_caller).result()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_does_not_wait_for_its_parents_openmp_threads():
    code = """if True:
        import os, signal, torch
        torch.ones(10**6).exp()
        if not os.fork():
            from samplerlab.generation.runtime.thread_pool import release_openmp_threads
            signal.alarm(30)
            release_openmp_threads()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    subprocess.run([sys.executable, "-c", code], check=True)
