"""Load-test the classroom server: concurrent visitors, latency during long jobs, and memory use.

The script starts the real app on loopback. Its clients use Streamlit's protocol without a browser.
"""

import secrets
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import psutil
from transformers import AutoTokenizer

from samplerlab import DEFAULT_MODEL
from samplerlab.analysis.prompts.prompt_set import PromptSet
from samplerlab.generation.loading.download import resolve_model_files

sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
from browser_app import run_app
from protocol_client import ClientTab, ProtocolClient

PROMPT_TOKENS, NEW_TOKENS, WARMUP_INTERACTION_COUNT = 40, 64, 1000
OTHER_CHAINS = ["min_p(0.1)", "typical(0.9)", "mirostat_v2(5, 0.1)"]
STORIES = [str(prompt) for prompt in PromptSet.from_source("stories").prompts]
ClientFactory = Callable[[], ProtocolClient]


@contextmanager
def start_server(model: str, *, classroom_mode: bool = True) -> Iterator[tuple[ClientFactory, psutil.Process]]:
    """Start the app, and yield a factory of authenticated clients and the server's process."""
    key = secrets.token_urlsafe() if classroom_mode else ""
    with TemporaryDirectory() as data_directory, ExitStack() as stack:
        url = stack.enter_context(
            run_app(data_directory, environment={"SAMPLERLAB_MODEL": model, "SAMPLERLAB_KEY": key})
        )
        [process] = psutil.Process().children()
        yield lambda: stack.enter_context(ProtocolClient(url, key)), process


def get_model_directory(model: str) -> Path:
    return resolve_model_files(model, None, lambda size: None).resolve()


def iter_prompts(model: str) -> Iterator[str]:
    """Yield distinct prompts of exactly `PROMPT_TOKENS` tokens."""
    tokenizer = AutoTokenizer.from_pretrained(get_model_directory(model))
    for first in range(len(STORIES)):
        story = " ".join(STORIES[first:] + STORIES[:first])
        texts = (story[:length] for length in range(PROMPT_TOKENS, 400) if story[length - 1] != " ")
        yield from islice((text for text in texts if len(tokenizer.encode(text)) == PROMPT_TOKENS), 1)


def measure_seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def run_generation(tab: ClientTab) -> None:
    """Press Generate and wait until the page has finished."""
    tab.click_button("Generate").wait_until_idle()
    assert not any(tab.alerts), tab.alerts


def benchmark_concurrency(options: Namespace) -> None:
    texts = list(islice(iter_prompts(options.model), options.visitors))
    assert len(set(texts)) == options.visitors, f"--visitors exceeds the {len(set(texts))} distinct prompts"
    for extra_chains in ([], OTHER_CHAINS):
        with start_server(options.model) as (create_client, _), ThreadPoolExecutor(options.visitors) as pool:
            tabs = []
            for index, prompt in enumerate(texts):  # each visitor has a distinct chain and seed
                chains = [f"top_p({0.85 + index % 20 / 200:.3f})", *extra_chains]
                tab = (
                    create_client()
                    .open_tab("generate", prompt=prompt, chain=chains, seed=index, max_tokens=1)
                    .wait_until_idle()
                )
                tabs.append(tab.set_value("Max new tokens", NEW_TOKENS).set_value("Min new tokens", NEW_TOKENS))
            single_seconds = median(measure_seconds(partial(run_generation, tab)) for tab in tabs)
            expected = [text for tab in tabs for text in tab.texts]
            print(f"\n{1 + len(extra_chains)} chain(s) each, {PROMPT_TOKENS} + {NEW_TOKENS} tokens")
            print(f"  one alone, the median:  {single_seconds:5.2f} s")
            for _ in range(options.rounds):
                concurrent_seconds = measure_seconds(lambda pool=pool, tabs=tabs: list(pool.map(run_generation, tabs)))
                unchanged_count = sum(
                    a == b for a, b in zip(expected, (t for tab in tabs for t in tab.texts), strict=True)
                )
                print(
                    f"  {len(tabs)} at once, the last:   {concurrent_seconds:5.2f} s "
                    f"{concurrent_seconds / single_seconds:5.1f}x; "
                    f"{unchanged_count} of {len(expected)} texts unchanged"
                )


def benchmark_latency(options: Namespace) -> None:
    with start_server(options.model) as (create_client, _):
        student, other, values = create_client(), create_client(), (f"{0.5 + step % 97 / 200:.3f}" for step in count())
        explore = student.open_tab("explore", chain="top_p(0.8)")
        short_generation = student.open_tab(
            "generate", chain="top_p(0.9)", max_tokens=16, min_tokens=16
        ).wait_until_idle()
        actions = {
            "dragging a slider": (40, lambda: explore.send_drag("set", 0, 0, "p", next(values))),
            "releasing a slider": (20, lambda: explore.send_action("set", 0, 0, "p", next(values))),
            "a new prompt on Explore": (10, lambda: explore.set_value("Prompt", f"{STORIES[0]} {next(values)}")),
            "16 new tokens": (6, partial(run_generation, short_generation)),
        }

        def print_latencies(title: str) -> None:
            print(f"\nLatency {title}: the median and the 90th percentile")
            for name, (repeat_count, action) in actions.items():
                latencies = [time.sleep(0.2) or 1000 * measure_seconds(action) for _ in range(repeat_count)]
                percentile_90 = quantiles(latencies, n=10, method="inclusive")[-1]
                print(f"  {name:24}{median(latencies):6.0f} ms {percentile_90:6.0f} ms")

        print_latencies("on an idle server")
        run = other.open_tab("compare", min_tokens=NEW_TOKENS).set_value("Prompt count", 64).set_value("Samples", 64)
        tuning = other.open_tab("tune").set_value("Budget, in tokens", 900_000)
        for title, tab, button in (("run", run, "Run"), ("tuning", tuning, "Tune")):
            tab.click_button(button)
            time.sleep(3)
            print_latencies(f"during another visitor's long {title}")
            tab.rerun_script().click_button("Stop").wait_until_idle()  # fails if the job has already finished


def iter_interactions(visitor: ProtocolClient, visitor_index: int) -> Iterator[object]:
    """Perform one interaction per iteration, indefinitely. No prompt, setting or seed repeats."""
    for turn in count():
        prompt, top_p = (
            f"{STORIES[turn % len(STORIES)]} {visitor_index}.{turn}",
            0.5 + (4 * turn + visitor_index) / 1000,
        )
        yield (explore := visitor.open_tab("explore", prompt=prompt, seed=turn))
        for step in range(8):
            yield explore.send_drag("set", 0, 1, "p", f"{top_p % 0.9 + step / 100:.3f}")
        for action in (
            ["set", 0, 0, "t", "0.7"],
            ["generate_token", 0],
            ["generate_token", 1],
            ["sample", 0, 100],
            ["list_continuations", 1, "2"],
            ["remove_last_token"],
        ):
            yield explore.send_action(*action)
        yield (
            generate_tab := visitor.open_tab(
                "generate", prompt=prompt, seed=turn, max_tokens=6, min_tokens=6
            ).wait_until_idle()
        )
        yield generate_tab.set_value("Seed", turn + 1)
        yield run_generation(generate_tab)
        for action in (
            ["inspect", 0, 0, 2],
            ["set_color_metric", "rank"],
            ["branch", 0, 2, 100 + visitor_index],
            ["close_step"],
        ):
            yield generate_tab.send_action(*action).wait_until_idle()
        yield (score := visitor.open_tab("score", text=prompt))
        yield score.send_drag("set", 0, 1, "p", "0.6")
        yield visitor.open_tab("learn", lesson=1 + turn % 10, guess=1)
        while visitor.tabs:
            visitor.tabs.pop().close_socket()


def format_rss_megabytes(process: psutil.Process) -> str:
    return f"{process.memory_info().rss / 1e6:,.0f}"


def benchmark_memory(options: Namespace) -> None:
    with start_server(options.model) as (create_client, process):
        reader = create_client()
        for index in range(4):  # fill the bounded logits and lesson caches before measuring
            reader.open_tab("score", text=f"{index} {' '.join(STORIES)}"[:4500], chain="top_k(5)").close_socket()
        for lesson in range(1, 11):
            reader.open_tab("learn", lesson=lesson, guess=1).close_socket()
        interaction_streams = cycle([iter_interactions(create_client(), index) for index in range(4)])
        # Streamlit keeps the last 128 closed tabs for two minutes, in case they reconnect.
        for title, total in (
            ("to fill the store of closed tabs", WARMUP_INTERACTION_COUNT),
            ("after those", options.interactions),
        ):
            print(
                f"\nMB in use over {total:,} interactions {title}, every 250\n  {format_rss_megabytes(process)}", end=""
            )
            for completed_count in range(1, total + 1):
                next(next(interaction_streams))
                if completed_count % 250 == 0:
                    print(f"  {format_rss_megabytes(process)}", end="", flush=True)
        print()


def benchmark_model_switches(options: Namespace) -> None:
    """Run in single-user mode, which evicts models. Three symlinks to one model make every switch a load."""
    with TemporaryDirectory() as link_directory:
        names = [str(Path(link_directory, name)) for name in "abc"]
        for name in names:
            Path(name).symlink_to(get_model_directory(options.model))
        with start_server(names[0], classroom_mode=False) as (create_client, process):
            visitor = create_client()
            tabs = [visitor.open_tab("explore"), visitor.open_tab("generate", max_tokens=8).wait_until_idle()]
            print(f"\nMB in use after each of {options.switches} switches among three models, of which two are kept")
            for switch in range(1, options.switches + 1):
                for tab in tabs:
                    tab.set_value("Model", names[switch % 3]).wait_until_idle()
                run_generation(tabs[1])
                print(f"  {format_rss_megabytes(process)}", end="", flush=True)
            print()


def main() -> None:
    parts = {
        "crowd": benchmark_concurrency,
        "waits": benchmark_latency,
        "memory": benchmark_memory,
        "switches": benchmark_model_switches,
    }
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="repeat for more (default: all)")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    for name, default in {"visitors": 20, "rounds": 3, "interactions": 2000, "switches": 15}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    for name in options.only or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
