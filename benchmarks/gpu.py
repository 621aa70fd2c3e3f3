"""Times the CUDA path beside transformers, on random bfloat16 weights shaped like Llama 3.2 1B and Llama 3.1 8B.

It downloads nothing. Compilation and graph capture happen in a first run, which is not timed.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers

import samplerlab as sl

sys.path += [str(Path(__file__).parent.parent / directory) for directory in ("benchmarks", "tests/helpers", "scripts")]
from engines import SamplerLabRunner, TransformersRunner, compare_throughput
from tiny_models import create_byte_tokenizer
from workloads import HEADLINE_WORKLOADS, WIDE_WORKLOADS

from samplerlab.generation.engine.sequence import GenerationSequence
from samplerlab.generation.engine.token_sampling import PendingSample
from samplerlab.generation.loading.transformers_loader import suppress_transformers_output
from samplerlab.generation.schemas.options import GenerationOptions
from samplerlab.generation.schemas.records import LogitsStatistics

VOCABULARY_SIZE = 128_256
SHAPES = {
    "1B": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
    "8B": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "tie_word_embeddings": False},
}
JOBS = HEADLINE_WORKLOADS | WIDE_WORKLOADS
_LOGIT_DEVIATION = 5.4  # top-p then keeps tens of tokens, as in a trained model, and not nearly all


def build_network(shape: str) -> Any:
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131_072}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY_SIZE, bos_token_id=0, eos_token_id=0, **heads, **SHAPES[shape]
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    network.model.norm.weight.data *= _LOGIT_DEVIATION / (config.initializer_range * config.hidden_size**0.5)
    return network


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the median wall time of 30 calls, each until the device is idle again."""
    times = []
    for _ in range(31):
        started = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return median(times[1:])


def measure_bandwidth() -> float:
    """Return the bytes a second, read plus written, of a large copy on the device."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / measure_seconds(lambda: target.copy_(source))


def count_step_bytes(network: Any) -> int:
    """Return the bytes of the weights that one decode step reads: all but the input embeddings."""
    modules = (network.model.layers, network.lm_head)
    return sum(weight.nbytes for module in modules for weight in module.parameters())


@torch.inference_mode()
def time_sampling(model: sl.Model, row_count: int = 256) -> None:
    """Print the wall time from a step's logits to its tokens and step records on the host."""
    logits = torch.randn(row_count, VOCABULARY_SIZE, device="cuda") * _LOGIT_DEVIATION

    def sample_to_host(sequences: list[GenerationSequence]) -> None:
        PendingSample(sequences, logits, LogitsStatistics.from_logits(logits)).outputs.cpu()

    print(f"\nSampling {row_count} rows of {VOCABULARY_SIZE:,} logits, with step records")
    for text in (
        "top_p(0.9)",
        "typical(0.9)",
        "min_p(0.05)",
        "top_k(40)",
        "mirostat_v2",
        "temperature(3) | top_p(0.9)",
    ):
        chain = sl.Chain.parse(text)
        sequences = [
            GenerationSequence(chain, [1], sample, GenerationOptions(), model.vocab, model.context_length)
            for sample in range(row_count)
        ]
        seconds = measure_seconds(partial(sample_to_host, sequences))
        print(f"  {text:30}{seconds * 1e3:8.2f} ms", flush=True)


def time_job(name: str, model: sl.Model, network: Any, peers: list[str]) -> float:
    """Print each engine's rate on the job `name`, and return Sampler Lab's time."""
    samplerlab_runner, peer_runner = SamplerLabRunner(model, JOBS[name]), TransformersRunner(network, model, JOBS[name])
    runners = {"Sampler Lab": samplerlab_runner} | (peer_runner.build_runners(routed=False) if "eager" in peers else {})
    if "compiled" in peers and name == "standard":  # each further batch size would compile again
        runners["transformers, compiled"] = peer_runner.run_compiled
    for runner in runners.values():
        runner()
    return compare_throughput(name, runners, samplerlab_runner, seconds=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["standard", "unlike", "one", "four"])
    parser.add_argument("--peers", nargs="*", choices=["eager", "compiled"], default=["eager", "compiled"])
    options = parser.parse_args()
    bandwidth, tokenizer = measure_bandwidth(), create_byte_tokenizer(size=VOCABULARY_SIZE)
    print(f"{torch.cuda.get_device_name()}, {bandwidth / 1e12:.2f} TB/s")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    with suppress_transformers_output():
        for shape in options.shapes:
            model = sl.load_model(network := build_network(shape), tokenizer=tokenizer)
            print(f"\n=== {shape}, on {type(model.client.backend).__name__}")
            for name in options.jobs:
                seconds = time_job(name, model, network, options.peers)
                if name == "one":
                    share = count_step_bytes(network) * JOBS[name].max_tokens / seconds / bandwidth
                    print(f"  The weights are read at {share:.0%} of the memory bandwidth")
        time_sampling(model)


if __name__ == "__main__":
    main()
