"""Time Sampler Lab, transformers and llama.cpp on the same weights and dtype, and print the throughput ratios.

llama.cpp is included if llama-server is on PATH. Times include prefill and exclude model loading.
"""

import argparse
import gc
import resource
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

import samplerlab as sl

sys.path += [str(Path(__file__).parent.parent / name) for name in ("benchmarks", "tests/helpers", "scripts")]
import stages
from engines import Runner, SamplerLabRunner, TransformersRunner, compare_throughput, start_llama_server_runner
from llama_server import LLAMA_SERVER_PATH
from workloads import HEADLINE_WORKLOADS, WIDE_WORKLOADS, Workload

from samplerlab.generation.loading.transformers_loader import suppress_transformers_output

WORKLOADS = HEADLINE_WORKLOADS | WIDE_WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"headline (the default), wide, or any of: draw, stages, {', '.join(WORKLOADS)}"
    )
    parser.add_argument("--device")
    parser.add_argument("--alone", action="store_true", help="time Sampler Lab only")
    parser.add_argument("--seconds", type=float, default=30, help="repeat a run up to 5 times, until this total time")
    parser.add_argument("--slots", type=int, help="the number of llama-server slots")
    parser.add_argument("--llama", default="", help="further options for llama-server")
    options = parser.parse_args()
    groups = {"headline": ["draw", *HEADLINE_WORKLOADS], "wide": ["stages", *WIDE_WORKLOADS]}
    names = [name for argument in options.names or ["headline"] for name in groups.get(argument, [argument])]
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads")
    with suppress_transformers_output():
        model, seconds_by_workload = None, {}
        for name in names:
            model_name = WORKLOADS[name].model_name if name in WORKLOADS else sl.DEFAULT_MODEL
            if model is None or model.name != model_name:
                model = None
                gc.collect()
                print(f"\n{(model := sl.load_model(model_name, device=options.device))}")
            if name == "draw":
                stages.compare_with_peers(model)
            elif name == "stages":
                model.client.engine.run_on_thread(lambda model=model: stages.benchmark_all_stages(model))
            else:
                seconds_by_workload[name] = _benchmark_workload(name, WORKLOADS[name], model, options)
        if {"one", "four"} <= seconds_by_workload.keys():
            print(f"\nFour chains take {seconds_by_workload['four'] / seconds_by_workload['one']:.2f}x the time of one")
        if options.alone:
            peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(f"\nPeak memory: {peak_bytes / 1e9:.1f} GB")


def _benchmark_workload(name: str, workload: Workload, model: sl.Model, options: argparse.Namespace) -> float:
    """Print each engine's throughput on `workload`, and return Sampler Lab's median time."""
    samplerlab_runner = SamplerLabRunner(model, workload)
    runners: dict[str, Runner] = {"Sampler Lab": samplerlab_runner}
    with ExitStack() as stack:
        if not options.alone:
            loader: Any = transformers.AutoModelForCausalLM
            network = model.client.engine.run_on_thread(
                lambda: loader.from_pretrained(model.path, dtype=model.dtype).to(model.device)
            )
            runners |= TransformersRunner(network, model, workload).build_runners(routed=name == "standard")
            if workload.llama_server_slots and LLAMA_SERVER_PATH and model.device.type == "cpu":
                workload = replace(workload, llama_server_slots=options.slots or workload.llama_server_slots)
                runners["llama-server"] = stack.enter_context(
                    start_llama_server_runner(model, workload, options.llama.split())
                )
        return compare_throughput(name, runners, samplerlab_runner, options.seconds)


if __name__ == "__main__":
    main()
