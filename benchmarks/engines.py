"""Runners that execute a workload in Sampler Lab, transformers or llama-server and return the generated token count."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from gguf_export import write_gguf
from llama_server import run_llama_server
from transformers_stages import PROCESSORS
from workloads import Workload

import samplerlab as sl
from samplerlab.generation.api import create_request

Runner = Callable[[], int]
_NEUTRAL_SAMPLING_OPTIONS = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0}
_TRANSFORMERS_OPTION_NAMES = {
    "typical": "typical_p",
    "eta": "eta_cutoff",
    "penalties": "repetition_penalty",
    "beam": "num_beams",
}


def compare_throughput(
    name: str,
    runners: dict[str, Runner],
    samplerlab_runner: "SamplerLabRunner",
    seconds: float,
    read_clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Print each runner's median tokens per second, and return Sampler Lab's median time.

    Each runner repeats up to five times, until its total time reaches `seconds`.
    """
    times, token_counts = {engine: list[float]() for engine in runners}, {}
    for _ in range(5):  # interleaved, because a machine's speed drifts
        for engine, runner in runners.items():
            if sum(times[engine]) < seconds:
                started, token_counts[engine] = read_clock(), runner()
                times[engine].append(read_clock() - started)
    rates = {engine: token_counts[engine] / median(times[engine]) for engine in runners}
    shared = samplerlab_runner.shared_token_fraction
    print(f"\n{name}" + ("" if shared is None else f": prefix deduplication saved {shared:.0%} of the rows"))
    for engine, rate in rates.items():
        ratio = "" if engine == "Sampler Lab" else f"{rates['Sampler Lab'] / rate:7.2f}x"
        print(f"  {engine:30}{rate:8.1f} tokens/s{ratio}", flush=True)
    return median(times["Sampler Lab"])


class SamplerLabRunner:
    def __init__(self, model: sl.Model, workload: Workload) -> None:
        options = {"n": workload.sample_count, "max_tokens": workload.max_tokens}
        options |= {"stop": [workload.stop]} if workload.stop else {"min_tokens": workload.max_tokens}
        self._model, self._workload, self._options = model, workload, options
        self._request = (model, workload.build_prompts(model), workload.chains)
        self.shared_token_fraction: float | None = None  # of tokens, by prefix deduplication

    def __call__(self) -> int:
        if self._workload.streamed:
            return sum(len(part.token_ids) for part in sl.stream(*self._request, output_kind="delta", **self._options))
        job = self._model.client.submit_request(create_request(*self._request, **self._options))
        completions = job.wait_for_completions()
        self.shared_token_fraction = job.shared_token_count / job.generated_token_count
        return sum(len(completion.token_ids) for completion in completions)


class TransformersRunner:
    def __init__(self, network: Any, model: sl.Model, workload: Workload) -> None:
        self._network, self._workload, self._model = network, workload, model
        prompts, self._eos_token_id = workload.build_prompts(model), min(model.vocab.eos_token_ids)
        width = max(map(len, prompts))
        self._input_ids = torch.tensor(
            [[self._eos_token_id] * (width - len(p)) + p for p in prompts], device=model.device
        )
        self._attention_mask = torch.tensor(
            [[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=model.device
        )
        self._options = {
            "max_new_tokens": workload.max_tokens,
            "pad_token_id": self._eos_token_id,
            "num_return_sequences": workload.sample_count,
        }
        if workload.stop:  # passed as EOS tokens, which are faster than transformers' stop strings
            stop_token_ids = [
                token for token, piece in enumerate(model.vocab.pieces) if workload.stop.encode() in piece
            ]
            self._options["eos_token_id"] = [self._eos_token_id, *stop_token_ids]
        else:
            self._options["min_new_tokens"] = workload.max_tokens

    def build_runners(self, *, routed: bool) -> dict[str, Runner]:
        runners: dict[str, Runner] = {"transformers": self._run_per_chain}
        if routed and len(self._workload.chains) > 1:
            runners["transformers, chains routed"] = self._run_routed
        if self._model.device.type != "cpu":
            return runners
        # Run on the engine thread, so that both engines use a single OpenMP thread team.
        return {name: partial(self._model.client.engine.run_on_thread, runner) for name, runner in runners.items()}

    def run_compiled(self) -> int:
        """Run with a static cache, so that `generate` compiles its decode step and replays it as a CUDA graph."""
        return self._run_per_chain(cache_implementation="static")

    def _run_per_chain(self, **options: Any) -> int:
        """Call `generate` once per chain, since a call accepts only one set of sampling options."""
        token_count = 0
        for chain in map(sl.Chain.parse, self._workload.chains):
            settings = {
                _TRANSFORMERS_OPTION_NAMES.get(s.name, s.name): next(iter(s.values.values()), None)
                for s in chain.stages
            }
            settings |= options
            if chain.search_stage:
                token_count += self._generate_batch(1, do_sample=False, **settings)
            elif "greedy" in settings:  # every sample is the same text
                token_count += self._workload.sample_count * self._generate_batch(
                    1, do_sample=False, num_return_sequences=1
                )
            else:
                token_count += self._generate_batch(1, **_NEUTRAL_SAMPLING_OPTIONS | settings)
        return token_count

    def _run_routed(self) -> int:
        """Run all chains in one batch, with a logits processor that routes each chain's rows to its processors."""
        stages = [sl.Chain.parse(text.replace("greedy", "top_k(1)")).stages for text in self._workload.chains]
        chains = [transformers.LogitsProcessorList(PROCESSORS[s.name](s, None) for s in chain) for chain in stages]

        def route_logits(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            parts = zip(chains, ids.chunk(len(chains)), scores.chunk(len(chains)), strict=True)
            return torch.cat([chain(*part) for chain, *part in parts])

        return self._generate_batch(len(chains), **_NEUTRAL_SAMPLING_OPTIONS, logits_processor=[route_logits])

    def _generate_batch(self, repeat_count: int, **settings: Any) -> int:
        ids, mask = self._input_ids.repeat(repeat_count, 1), self._attention_mask.repeat(repeat_count, 1)
        output_ids = self._network.generate(ids, attention_mask=mask, **self._options | settings)[:, ids.shape[1] :]
        return int((output_ids != self._eos_token_id).sum())


@contextmanager
def start_llama_server_runner(
    model: sl.Model, workload: Workload, options: list[str], **server_options: Any
) -> Iterator[Runner]:
    """Yield a runner for llama-server with the GGUF file or float32 weights of `model`, and the same stages."""
    prompts, threads = workload.build_prompts(model), torch.get_num_threads()
    with TemporaryDirectory() as directory:
        file = (
            model.path if model.quantization else write_gguf(Path(directory, "model.gguf"), model.path, torch.float32)
        )
        context = workload.llama_server_slots * (max(workload.prompt_lengths) + workload.max_tokens + 16)
        arguments = ["-m", file, "-t", threads, "-np", workload.llama_server_slots, "-c", context, *options]
        with run_llama_server(Path(directory), *arguments, is_deterministic=False, **server_options) as server:
            probe_request = {"prompt": prompts[0], "n_predict": 8, "temperature": 0, "return_tokens": True}
            [greedy] = sl.generate(model, prompts[:1], "greedy", max_tokens=8)
            server_token_ids = server.send_request("/completion", probe_request)[1]["tokens"]
            assert model.quantization or server_token_ids == greedy.token_ids, "greedy tokens of the export differ"
            # With one slot, the cache would hold the previous run's prompt, so that only Sampler Lab would prefill.
            can_cache = not model.quantization or workload.llama_server_slots > 1
            shared_fields = {"n_predict": workload.max_tokens, "ignore_eos": True, "cache_prompt": can_cache}
            bodies = [
                json.loads(sl.export_preset(chain, "llama.cpp", form="json").text) | shared_fields | {"prompt": prompt}
                for prompt in prompts
                for chain in workload.chains
                for _ in range(workload.sample_count)
            ]

            def run_workload() -> int:
                with ThreadPoolExecutor(workload.llama_server_slots) as clients:
                    replies = clients.map(partial(server.send_request, "/completion"), bodies)
                    return sum(reply["tokens_predicted"] for _, reply in replies)

            yield run_workload
