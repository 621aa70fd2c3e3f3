from types import SimpleNamespace

import pytest
import transformers
from hashed_model import create_hashed_model


@pytest.fixture
def model():
    return create_hashed_model()


@pytest.fixture(scope="package", params=["gpt2", "smollm2"])
def model_pair(request):
    """A pretrained model, and the same weights loaded by transformers."""
    model = request.getfixturevalue(request.param)
    network = transformers.AutoModelForCausalLM.from_pretrained(model.path, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.path, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return SimpleNamespace(model=model, network=network, tokenizer=tokenizer)
