from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from tiny_models import EOS_TOKEN_ID, VOCAB_SIZE, create_byte_tokenizer, create_mock_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import samplerlab as sl
from samplerlab.generation.schemas.options import PromptOptions


def compute_uniform_logits(tokens):
    return torch.zeros(VOCAB_SIZE)


def test_bos_token_from_the_template_is_not_duplicated():
    tokenizer = create_byte_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<end> $A", special_tokens=[("<end>", EOS_TOKEN_ID)]
    )
    tokenizer.chat_template = "<end>{{ messages[0].content }}{{ '?' if thinking }}"
    model = create_mock_model(compute_uniform_logits, tokenizer)
    assert (
        model.vocab.decode(model.encode_prompt("hi"))
        == model.vocab.decode(model.encode_prompt("hi", PromptOptions(chat=False)))
        == "<end>hi"
    )
    assert (
        model.vocab.decode(model.encode_prompt("hi", PromptOptions(template_options={"thinking": True}))) == "<end>hi?"
    )


def test_template_error_is_propagated():
    tokenizer = create_byte_tokenizer()
    tokenizer.chat_template = "{{ raise_exception('No system role') }}"
    with pytest.raises(ValueError, match="No system role"):
        create_mock_model(compute_uniform_logits, tokenizer).encode_prompt("hi", PromptOptions(system="Be brief."))


def test_empty_prompt_becomes_the_bos_token(tiny_model):
    assert sl.generate(tiny_model, "", "greedy", max_tokens=1)[0].prompt_token_ids == (EOS_TOKEN_ID,)


def test_sentencepiece_keeps_the_space_before_the_first_token():
    pieces = [("<unk>", 0.0), *((name, -1.0) for name in ("▁red", "▁fox", "fox", "▁", "<0x02>", "<0xE2>"))]
    backend = Tokenizer(models.Unigram(pieces, unk_id=0, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    model = create_mock_model(
        lambda tokens: torch.eye(7)[2], transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    )
    assert "red" + sl.generate(model, "red", "greedy", max_tokens=1)[0].text == "red fox"
    assert [model.vocab.format_token(token) for token in (2, 3, 6)] == ["␣fox", "fox", r"\xe2"]
    assert [model.vocab.encode(text) for text in ("fox", " fox")] == [[3], [2]]


def test_encoding_is_thread_safe(smollm2):
    texts = [f"Prompt {number}. " * number for number in range(1, 60)]
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(smollm2.encode_prompt, texts)) == [smollm2.encode_prompt(text) for text in texts]


def test_template_options_cannot_replace_the_template(smollm2):
    with pytest.raises(ValueError, match="chat_template"):
        smollm2.encode_prompt("hi", PromptOptions(template_options={"chat_template": "{{ 6 * 7 }}"}))


def test_template_date_replaces_the_clock_of_the_chat_template():
    tokenizer = create_byte_tokenizer()
    tokenizer.chat_template = (
        "{% macro today() %}{{ strftime_now('%d %b %Y %H:%M') }}{% endmacro %}"
        "{% if strftime_now is defined %}{{ today() }}{% endif %} {{ messages[0].content }}"
    )
    model = create_mock_model(compute_uniform_logits, tokenizer)
    assert model.encoder.template_uses_date
    assert (
        model.vocab.decode(model.encode_prompt("hi", PromptOptions(template_date="2024-02-29")))
        == "29 Feb 2024 00:00 hi"
    )
    assert (
        model.vocab.decode(model.encode_prompt("hi", PromptOptions(template_date="2024-02-29T13:05")))
        == "29 Feb 2024 13:05 hi"
    )
    assert "2024" not in model.vocab.decode(model.encode_prompt("hi"))
    assert model.vocab.decode(model.encode_prompt("hi", PromptOptions(chat=False, template_date="2024-02-29"))) == "hi"
    with pytest.raises(ValueError, match=r"template_date must be an ISO 8601 date .* not '29/02/2024'"):
        model.encode_prompt("hi", PromptOptions(template_date="29/02/2024"))


CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"town": "Bergen"}'}}
TOOL_CHAT = [
    {"role": "user", "content": "Rain?", "tools": [TOOL]},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "drizzle"},
]


def render_prompt(chat_template, prompt, **options):
    tokenizer = create_byte_tokenizer()
    tokenizer.chat_template, tokenizer.bos_token = chat_template, "<end>"
    model = create_mock_model(compute_uniform_logits, tokenizer)
    return model.vocab.decode(model.encoder.encode_prompt(prompt, PromptOptions(**options)))


def test_tools_and_calls_reach_a_template_that_supports_them():
    chat_template = (
        "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}{% for m in messages %}{{ m.content }}"
        "{% for call in m.tool_calls %}{{ call.function.name }}({{ call.function.arguments.town }}){% endfor %};"
        "{% endfor %}"
    )
    assert render_prompt(chat_template, TOOL_CHAT) == "[weather]Rain?;weather(Bergen);drizzle;"


def test_parts_that_a_template_ignores_are_written_into_the_messages():
    chat_template = (
        "{% for m in messages if m.role in ('user', 'assistant') %}{{ m.role }}: {{ m.content }};{% endfor %}"
    )
    assert render_prompt(chat_template, TOOL_CHAT, system="Be brief.") == (
        'user: You can call these tools:\n{"name": "weather", "parameters": {"type": "object"}}\n\nBe brief.\n\nRain?;'
        'assistant: {"name": "weather", "arguments": {"town": "Bergen"}};user: Tool result:\ndrizzle;'
    )


def test_a_system_option_is_merged_into_the_system_message():
    chat = [{"role": "system", "content": "Two."}, {"role": "user", "content": "Hi"}]
    assert render_prompt(CHATML, chat, system="One.").startswith("<|im_start|>system\nOne.\n\nTwo.<|im_end|>")


@pytest.mark.parametrize(
    "chat_template",
    [
        CHATML,
        "{{ bos_token }}" + CHATML,
        "{{ bos_token }}{% for m in messages %}### {{ m.role }}:\n{{ m.content }}\n{% endfor %}### assistant:",
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}</turn>{% endfor %}<assistant>",
    ],
)
@pytest.mark.parametrize("system", [None, "Be brief."])
def test_rendered_text_is_not_wrapped_again(chat_template, system):
    rendered = render_prompt(chat_template, "Hi", system=system)
    assert render_prompt(chat_template, rendered) == render_prompt(chat_template, rendered, chat=True) == rendered
    assert render_prompt(chat_template, rendered.removeprefix("<end>")) == rendered
    with pytest.raises(ValueError, match="already rendered"):
        render_prompt(chat_template, rendered, system="More.")


def test_another_models_markup_is_kept_and_a_mention_of_markup_is_wrapped():
    assert render_prompt(CHATML, "[INST] Hi [/INST]") == "[INST] Hi [/INST]"
    for text in ("What does <|im_start|>user\nHi<|im_end|> mean?", "<|im_start|> is what?", "[INST] is what?"):
        assert render_prompt(CHATML, text) == f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"


def test_a_template_that_reads_only_content_parts_gets_them():
    chat_template = (
        "{% for m in messages %}{% for part in m.content if part.type == 'text' %}{{ part.text }};{% endfor %}"
    )
    assert render_prompt(chat_template + "{% endfor %}", "Hi", system="Be brief.") == "Be brief.;Hi;"


def test_role_that_the_template_ignores_is_rejected():
    chat = [{"role": "narrator", "content": "It rains."}, {"role": "user", "content": "Hi"}]
    assert "It rains." in render_prompt(CHATML, chat)
    with pytest.raises(ValueError, match="ignores messages with the role 'narrator'"):
        render_prompt("{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}", chat)


def test_inlined_tool_results_keep_the_roles_alternating():
    chat_template = (
        "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) or m.role == 'tool' %}"
        "{{ raise_exception('Roles must alternate') }}{% endif %}{{ m.content }};{% endfor %}"
    )
    rendered = render_prompt(chat_template, [*TOOL_CHAT, {"role": "user", "content": "So?"}])
    assert rendered.startswith("You can call these tools:")
    assert rendered.endswith("};Tool result:\ndrizzle\n\nSo?;")
