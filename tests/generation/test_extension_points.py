"""One new file adds a backend, and one adds a decoder. tests/pages/generate/ checks the same files in the app."""

import json
import os
import subprocess
import sys

import pytest
from extended_package import create_extended_package

import samplerlab as sl


@pytest.fixture(scope="module")
def run_python(tmp_path_factory):
    directory = tmp_path_factory.mktemp("package")
    environment = os.environ | create_extended_package(directory) | {"HF_HUB_OFFLINE": "1"}
    return lambda *arguments: subprocess.check_output([sys.executable, *arguments], cwd=directory, env=environment)


@pytest.mark.slow
def test_new_backend_and_decoder_work_in_python(run_python, tmp_path):
    script = f"""if True:
        import json, samplerlab as sl
        chains = [sl.Chain.parse("nth_best(2)"), "ban(['c']) | nth_best(2)", "greedy", "beam(2)"]
        model = sl.load_model("alphabet")
        run = sl.compare("alphabet", ["a"], chains[:1], samples=2, max_tokens=3, mauve=False, out={str(tmp_path)!r})
        print(json.dumps([
            [completion.text for completion in sl.generate(model, "a", chains, max_tokens=3)],
            [completion.text for completion in sl.stream(model, "a", chains[0], max_tokens=3)],
            sl.score(model, "ace", chains[0]).tokens["rank"].tolist(),
            run.generations["text"].tolist(),
        ]))
    """
    assert json.loads(run_python("-c", script)) == [["ceg", "dfh", "bcd", "bcd"], ["ceg"], [2, 2], ["ceg", "ceg"]]


@pytest.mark.slow
def test_new_backend_and_decoder_work_on_the_command_line(run_python):
    arguments = ["generate", "a", "--model", "alphabet", "--chain", "nth_best([1, 3])", "--max-tokens", "3", "--json"]
    completions = json.loads(run_python("-m", "samplerlab", *arguments))
    assert {item["chain"]: item["text"] for item in completions} == {"nth_best(1)": "bcd", "nth_best(3)": "dgj"}
    assert [step["rank"] for step in completions[1]["steps"]] == [3, 3, 3]


def test_example_decoder_is_not_part_of_the_package():
    with pytest.raises(ValueError, match="unknown stage 'nth_best'"):
        sl.Chain.parse("nth_best(2)")
