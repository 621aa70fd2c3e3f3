import json
import re
from pathlib import Path

import numpy as np
import pytest

import samplerlab as sl
from samplerlab.analysis.metrics.registry import METRICS, Metric
from samplerlab.cli import main

TEXTS = ["Is it a cat?", "It is a dog.", "Is it a cow?", "Is it a hen?"]


def count_distinct_texts(corpus):
    return np.array([len(set(group)) for group in corpus.reshape_by_group(np.array(corpus.texts))], dtype=float)


@pytest.fixture
def measure_file(tmp_path, capsys):
    """Return a function that runs `samplerlab metrics` on two prompts with TEXTS each, and returns its output."""
    rows = [{"prompt": prompt, "text": text} for prompt in ("a", "b") for text in TEXTS]
    (path := tmp_path / "texts.json").write_text(json.dumps(rows))

    def run_command(*arguments):
        assert main(["metrics", str(path), *arguments]) == 0
        return capsys.readouterr().out

    return run_command


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "function", "expected"),
    [
        ("quality", {"compute_per_text": lambda text: text.endswith("?")}, 0.75),
        ("inside", {"compute_per_group": count_distinct_texts}, 1),
        ("across", {"compute_per_group": count_distinct_texts}, 4),
        ("pooled", {"compute_per_group": lambda corpus: np.array([len(corpus.texts)])}, 2),
    ],
)
def test_one_declaration_adds_a_metric_to_comparisons(monkeypatch, measure_file, group, function, expected):
    monkeypatch.setitem(METRICS, "toy", Metric("toy", "Toy metric", group, "number", None, "A test.", **function))
    rows = json.loads(measure_file("--json"))["comparison"]["table"]
    assert [row["value"] for row in rows if row["metric"] == "toy"] == [expected]
    assert re.search(rf"Toy metric +{expected:.2f}", measure_file())


def test_one_declaration_adds_a_metric_to_text_metrics(monkeypatch):
    metric = Metric("characters", "Characters", "inside", "number", None, "A test.", compute_per_text=len)
    monkeypatch.setitem(METRICS, metric.key, metric)
    assert sl.text_metrics(["a", "abc"])["characters"] == 2


def test_group_function_needs_a_group_that_defines_its_corpus():
    with pytest.raises(ValueError, match="compute_per_group needs group 'inside', 'across' or 'pooled', not 'quality'"):
        Metric("toy", "Toy", "quality", "number", None, "A test.", compute_per_group=count_distinct_texts)


def test_manual_lists_every_metric_key():
    reference = (Path(__file__).parents[3] / "docs" / "metrics.md").read_text("utf-8").partition("## Reference")[2]
    key_cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", reference))
    assert set(re.findall(r"`(\w+)`", key_cells)) == set(METRICS)
