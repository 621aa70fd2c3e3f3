"""Prompt tokens and distributions of GGUF models, compared with a real llama-server."""

import numpy as np
import pytest
import torch
from llama_server import XLLAMACPP_SERVER, run_llama_server
from tiny_gguf import EOS_TOKEN_ID, PIECES, VARIANTS, quantize_gguf, write_tiny_gguf

import samplerlab as sl
from samplerlab.generation.backends.protocol import Segment
from samplerlab.generation.schemas.options import PromptOptions

pytest.importorskip("cyllama")
pytestmark = pytest.mark.engine
TEXT = "the cat sat on the mat.\nyes, no: the dog in a hat ran far"
SERVER_OPTIONS = ("-t", 1, "-np", 1)  # its defaults otherwise, as deployed
SYSTEM, USER = {"role": "system", "content": "be brief"}, {"role": "user", "content": "the cat"}
ASSISTANT = {"role": "assistant", "content": "yes"}
CHATS = [[USER], [SYSTEM, USER], [SYSTEM | {"role": "developer"}, USER], [USER, ASSISTANT, USER], [USER, ASSISTANT]]
TURNS = "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
REPLY = "{% if add_generation_prompt %}[assistant]\n{% endif %}"
THINKING = "{% if add_generation_prompt and not enable_thinking %}<think></think>{% endif %}"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
DATE = "{% if not date_string is defined %}{% set date_string = '26 Jul 2024' %}{% endif %}{{ date_string[-4:] }}"
TEMPLATES = {
    "the file adds BOS": (TURNS + REPLY + THINKING, True),
    "both add BOS, and a date": ("{{ bos_token }}" + DATE + TURNS + REPLY, True),
    "the template adds BOS, and has no system role": ("{{ bos_token }}" + NO_SYSTEM + TURNS + REPLY, False),
}


def fetch_tokens(server, text):
    return server.send_request("/tokenize", {"content": text, "add_special": True})[1]["tokens"]


def compute_stepwise_logits(model, token_ids):
    context = model.client.backend.create_context()
    sequence_id = context.create_sequence()
    return torch.cat([context.run_forward([Segment(sequence_id, [token])]) for token in token_ids])


def measure_distances(model, **server_options):
    """Return the total variation from llama-server at several positions of `TEXT`, both run token by token."""
    path, token_ids = model.path, model.encode_prompt(TEXT)
    with run_llama_server(
        path.parent, "-m", path, *SERVER_OPTIONS, "-ub", 1, is_deterministic=False, **server_options
    ) as server:
        assert fetch_tokens(server, TEXT) == token_ids
        lengths = range(3, len(token_ids), 4)
        expected = torch.tensor(np.stack([server.fetch_logits(token_ids[:length]) for length in lengths]))
    actual = compute_stepwise_logits(model, token_ids)[[length - 1 for length in lengths]]
    return (actual.softmax(-1) - expected.softmax(-1)).abs().sum(-1) / 2


@pytest.mark.parametrize("variant", VARIANTS)
def test_distribution_of_each_architecture(tmp_path, variant):
    model = sl.load_model(write_tiny_gguf(tmp_path / "tiny.gguf", variant), device="cpu")
    assert measure_distances(model).max() < 0.001


@pytest.mark.parametrize("quantization", ["F16", "Q8_0", "Q4_K_M"])
def test_distribution_of_each_quantization(tmp_path, quantization):
    path = quantize_gguf(write_tiny_gguf(tmp_path / "tiny.gguf", hidden_size=256), quantization)
    model = sl.load_model(path, device="cpu")
    assert model.dtype_name == quantization
    assert measure_distances(model, program=XLLAMACPP_SERVER).max() < 0.001  # the same CPU kernels
    assert measure_distances(model).max() < 0.04  # other kernels, whose rounding the quantized activations amplify


@pytest.mark.parametrize(("template", "adds_bos_token"), TEMPLATES.values(), ids=TEMPLATES)
def test_chat_tokens(tmp_path, template, adds_bos_token):
    metadata = {"tokenizer.chat_template": template, "tokenizer.ggml.add_bos_token": adds_bos_token}
    path = write_tiny_gguf(tmp_path / "tiny.gguf", **metadata)
    model = sl.load_model(path, device="cpu")
    assert (len(model.vocab), model.vocab.eos_token_ids) == (len(PIECES), {EOS_TOKEN_ID})
    with run_llama_server(tmp_path, "-m", path) as server:
        for messages in CHATS:
            status, reply = server.send_request("/apply-template", {"messages": messages})
            assert status == 200, reply
            token_ids = model.encode_prompt(messages)
            assert token_ids == fetch_tokens(server, reply["prompt"]), (reply, model.vocab.decode(token_ids))
        for text in (TEXT, " the", "a</s> b<s>", "\t\n"):
            assert model.encode_prompt(text, PromptOptions(chat=False)) == fetch_tokens(server, text)
