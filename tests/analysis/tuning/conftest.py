import pytest
from word_model import PROMPTS, create_word_model

import samplerlab as sl


@pytest.fixture(scope="package")
def words():
    return create_word_model()


@pytest.fixture(scope="package")
def options():
    return {
        "max_tokens": 32,
        "budget": 12_000,
        "families": ["top_k", "dry"],
        "current": "greedy",
        "engine": "llama.cpp",
    }


@pytest.fixture(scope="package")
def tuning_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tunings") / "one"


@pytest.fixture(scope="package")
def tuning(words, options, tuning_directory):
    return sl.tune(words, PROMPTS, out=tuning_directory, **options)
