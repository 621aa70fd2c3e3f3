"""The text part of multimodal checkpoints, against the logits of transformers' whole model."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import EOS_TOKEN_ID, create_byte_tokenizer

import samplerlab as sl
from samplerlab.generation.loading import multimodal
from samplerlab.generation.schemas.options import PromptOptions

LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = LAYERS | {"vocab_size": 320, "num_key_value_heads": 1, "initializer_range": 0.2, "max_position_embeddings": 256}
TEXT |= {"bos_token_id": EOS_TOKEN_ID, "eos_token_id": EOS_TOKEN_ID, "pad_token_id": None}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
QWEN_TEXT = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [4, 2, 2]}}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
# For each model type: the text settings, the vision settings, and the class that is expected to run the text.
ARCHITECTURES = {
    "mistral3": ({"model_type": "mistral", "head_dim": 16, "sliding_window": 8}, VISION, "MistralForCausalLM"),
    "llava": ({"model_type": "llama"}, VISION, "LlamaForCausalLM"),
    "idefics3": ({"model_type": "llama"}, VISION, "LlamaForCausalLM"),
    "qwen2_5_vl": (QWEN_TEXT, QWEN_VISION, "Qwen2ForCausalLM"),
    "qwen3_vl": (QWEN_TEXT | {"head_dim": 16}, QWEN_VISION, "Qwen3ForCausalLM"),
    "qwen3_vl_moe": (QWEN_TEXT | EXPERTS | {"head_dim": 16}, QWEN_VISION, "Qwen3VLMoeForConditionalGeneration"),
}


def save_checkpoint(directory, model_type, **options):
    text_settings, vision_settings, _ = ARCHITECTURES[model_type]
    sections = {"text_config": TEXT | text_settings, "vision_config": dict(vision_settings)}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, **sections, **options)
        network = transformers.AutoModelForImageTextToText.from_config(config).eval()
    network.generation_config.eos_token_id = [EOS_TOKEN_ID, 7]
    network.save_pretrained(directory)
    create_byte_tokenizer().save_pretrained(directory)
    return network


@torch.inference_mode()
def assert_same_logits(model, network):
    prompts = ["A prompt that is longer than the window", "Hi"]
    for prompt, output in zip(prompts, sl.generate(model, prompts, "greedy", max_tokens=6, min_tokens=6), strict=True):
        token_ids = [*model.encode_prompt(prompt), *output.token_ids]
        expected = network(input_ids=torch.tensor([token_ids])).logits[0, :, : len(model.vocab)]
        torch.testing.assert_close(model.logits(token_ids).float(), expected[-1], atol=1e-3, rtol=1e-3)
        bits = -expected[-7:-1].log_softmax(1)[range(6), list(output.token_ids)] / torch.tensor(2.0).log()
        assert output.steps["surprisal"].tolist() == pytest.approx(bits.tolist(), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_the_text_part_has_the_checkpoints_logits_and_eos_tokens(model_type, is_tied, tmp_path):
    network = save_checkpoint(tmp_path, model_type, tie_word_embeddings=is_tied)
    model = sl.load_model(tmp_path, device="cpu")
    assert_same_logits(model, network)
    assert model.vocab.eos_token_ids == {EOS_TOKEN_ID, 7}
    text_model = multimodal.extract_text_model(network)
    assert type(text_model).__name__ == ARCHITECTURES[model_type][2]
    assert text_model.lm_head.weight.data_ptr() == network.lm_head.weight.data_ptr()  # no second copy


def test_a_loaded_multimodal_model_works(tmp_path):
    network = save_checkpoint(tmp_path, "qwen3_vl")
    assert_same_logits(sl.load_model(network, tokenizer=create_byte_tokenizer()), network)


def test_only_missing_text_weights_are_rejected(tmp_path):
    network = save_checkpoint(tmp_path, "mistral3")
    weights = load_file(path := tmp_path / "model.safetensors")
    save_file({name: tensor.clone() for name, tensor in weights.items() if "vision" not in name}, tmp_path / "new")
    (tmp_path / "new").replace(path)
    assert_same_logits(sl.load_model(tmp_path, device="cpu"), network)
    save_file({name: tensor.clone() for name, tensor in weights.items() if "up_proj" not in name}, tmp_path / "new")
    (tmp_path / "new").replace(path)
    with pytest.raises(ValueError, match=r"lack weights.*language_model.*up_proj"):
        sl.load_model(tmp_path, device="cpu")


@pytest.mark.parametrize(
    "content", ["{{ message.content }}", "{% for part in message.content %}{{ part.text }}{% endfor %}"]
)
def test_the_processors_chat_template_gets_the_prompt(content, tmp_path):
    save_checkpoint(tmp_path, "llava")
    template = "{% for message in messages %}<{{ message.role }}>" + content + "{% endfor %}<reply>"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    model = sl.load_model(tmp_path, device="cpu")
    assert (
        model.vocab.decode(model.encode_prompt("Why?", PromptOptions(system="Be brief.")))
        == "<system>Be brief.<user>Why?<reply>"
    )
