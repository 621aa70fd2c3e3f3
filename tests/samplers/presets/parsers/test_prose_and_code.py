"""Values in model cards, Python code, evaluation tasks and informal config files. The texts are model-written."""

import pytest

import samplerlab as sl
from samplerlab.samplers.presets.importer.api import AmbiguousPresetError

MODEL_CARD = """---
license: mit
---
# Story model

- For thinking mode (`think=True`), use `Temperature=0.6`, `TopP=0.95` and `TopK=20`. **Do not use top_k=1**.
- For direct answers, we suggest `Temperature=0.7`, `TopP=0.8` and `TopK=20`.
- You can raise `presence_penalty` between 0 and 2 if it loops.
<!-- temperature=3 -->

```python
output = model.generate(**inputs, max_new_tokens=100)
```

```sh
vllm serve story --port 8000
```

```
llama-cli -m story.gguf --temp 0.5 --top-k 10
```
"""


@pytest.mark.parametrize(
    "text",
    [
        "We recommend a temperature of 0.7 with top-p set to 0.9. Don't use top_k=1.",
        "Set the temperature within the range of 0.5-0.8 (0.7 is recommended), with a top-p of 0.9.",
        "Use 0.7 temperature and 0.9 top_p.",
        "It's best with --temp 0.7 and `top_p=0.9`",
        "推荐使用temperature=0.7，top_p=0.9",
        "temperature=0.7, top_p=0.9",
        "temperature: 0.7, top_p: 0.9",
        "Temperature: 0.7\nTop P: 0.9",
        "Settings:\n- temperature: 0.7\n- top_p: 0.9",
        "Recommended settings:\n* **Temp**: 0.7\n* **Top-P**: .9\n* ~~Top-K: 3~~",
        "| Parameter | Value |\n|---|---|\n| temperature | 0.7 |\n| top\\_p | 0.9 |",
        "| Temperature | Top-p |\n|---|---|\n| 0.7 | 0.9 |",
        'TEMPERATURE = 0.7\n# top_p = 0.1\nTOP_P = "0.9"  # was 0.5\ntop_k = -1',
        "[generation]\ntemperature = 0.7\ntop_p = 0.9",
        "model: a\nparameters:\n  temperature: 0.7\n  top_p: 0.9",
        '{"temperature": 0.7, "topP": 0.9}',
        '{"contents": [], "generationConfig": {"temperature": 0.7, "topP": 0.9}}',
        '{"temperature": 0.7, "top_p": 0.9, "max_new_tokens": 9}',
        'ChatClient(model="a", temperature=0.7, top_p=0.9)',
        'client.chat.completions.create(model="a", messages=history, temperature=0.7, top_p=0.9)',
        'requests.post(url, json={"prompt": text, "temperature": 0.7, "top_p": 0.9})',
        "import os\ntemperature = 0.7\ntop_p: float = 0.9",
    ],
)
def test_engine_independent_values_require_an_engine(text):
    with pytest.raises(AmbiguousPresetError) as raised:
        sl.import_preset(text)
    assert "vllm" in raised.value.engines
    assert str(sl.import_preset(text, "vllm").chain) == "temperature(0.7) | top_p(0.9)"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            MODEL_CARD,
            {
                "For thinking mode": "temperature(0.6) | top_k(20) | top_p(0.95)",
                "For direct answers": "temperature(0.7) | top_k(20) | top_p(0.8)",
            },
        ),
        (
            "| Mode | Temperature | Top-p |\n|---|---|---|\n| Chat | 0.7 | 0.8 |\n| Code | 0.2 | 0.8 |",
            {"Chat": "temperature(0.7) | top_p(0.8)", "Code": "temperature(0.2) | top_p(0.8)"},
        ),
        (
            "## Chat\n- top_p: 0.8\n- temperature: 0.7\n\n## Code\n- top_p: 0.8\n- temperature: 0.2",
            {"Chat": "temperature(0.7) | top_p(0.8)", "Code": "temperature(0.2) | top_p(0.8)"},
        ),
        (
            "hot = SamplingParams(temperature=1.2)\ncold = SamplingParams(temperature=0)",
            {"hot": "temperature(1.2)", "cold": "greedy"},
        ),
    ],
)
def test_several_recommendations_are_several_sections(text, expected):
    with pytest.raises(AmbiguousPresetError) as raised:
        sl.import_preset(text)
    assert [title for title in raised.value.sections if title != "story.gguf"] == list(expected)
    assert {title: str(sl.import_preset(text, "vllm", section=title).chain) for title in expected} == expected


def test_a_model_cards_code_block_is_a_section_of_its_own():
    assert str(sl.import_preset(MODEL_CARD, section="story.gguf").chain.stages[0]) == "top_k(10)"


@pytest.mark.parametrize(
    ("text", "engine", "chain"),
    [
        (
            "T = 0.7\nkwargs = dict(top_p=0.9, do_sample=True)\nmodel.generate(**inputs, temperature=T, **kwargs)",
            "transformers",
            "temperature(0.7) | top_k(50) | top_p(0.9)",
        ),
        (
            "config = GenerationConfig(do_sample=True, top_k=7)\nmodel.generate(ids, generation_config=config)",
            "transformers",
            "top_k(7)",
        ),
        (
            '{"rep_pen": 1, "top_k": 0, "x": {"temperature": {"type": "number"}}}',
            "koboldcpp",
            "top_p(0.92) | temperature(0.75)",
        ),
        ("params = SamplingParams(top_k=9)\nparams.temperature = 2", "vllm", "temperature(2) | top_k(9)"),
        ("{'temperature': 0.7, 'do_sample': True}", "transformers", "temperature(0.7) | top_k(50)"),
        (">>> llm.generate(prompts, SamplingParams(top_k=-1, min_p=0.1))", "vllm", "min_p(0.1)"),
        ('ollama.chat("a", history, options={"temperature": 1, "top_k": 0})', "ollama", "top_p(0.9)"),
        (
            'import sglang\nllm.generate(prompts, sampling_params={"top_k": 4, "top_p": 0.9})',
            "sglang",
            "top_p(0.9) | top_k(4)",
        ),
        ("llm.create_chat_completion(history, top_p=1, min_p=0)", "llama-cpp-python", "top_k(40) | temperature(0.2)"),
        ("model.generate(**tokenizer(text), do_sample=True, top_k=7)", "transformers", "top_k(7)"),
        ("make_sampler(temp=2, top_k=4)", "mlx-lm", "top_k(4) | temperature(2)"),
        (
            "process_docs: !function utils.clean\ngeneration_kwargs:\n  temperature: 0.6",
            "transformers",
            "temperature(0.6) | top_k(50)",
        ),
        ("generation_kwargs:\n  until: [a]\n  temperature: 0.0", "transformers", "greedy"),
        (
            '{"configs": {"pears": {"generation_kwargs": {"do_sample": false, "temperature": 1}}}}',
            "transformers",
            "greedy",
        ),
        ('{"temperature": "0.7", "do_sample": "true"}', "transformers", "temperature(0.7) | top_k(50)"),
        ("/* calm */ {temperature: .7, 'do_sample': true,}", "transformers", "temperature(0.7) | top_k(50)"),
        ('{\n"temperature": 0.7,  # calm\n"do_sample": true\n}', "transformers", "temperature(0.7) | top_k(50)"),
        ("temperature\u00a0: 0.5\ntop_k:\u00a04", "textgen", "temperature(0.5) | top_k(4)"),
        ('[*]\nTemp = "1"\ntop-k\u00a0= 0\nmin-p = 0', "llama.cpp", "top_p(0.95)"),
    ],
)
def test_code_tasks_and_informal_files_give_their_engines_chain(text, engine, chain):
    preset = sl.import_preset(text)
    assert (preset.engine, str(preset.chain)) == (engine, chain)


def test_generate_without_do_sample_depends_on_the_model():
    call = "model.generate(ids, temperature=0.7, max_new_tokens=5)"
    with pytest.raises(AmbiguousPresetError, match="do_sample=True") as raised:
        sl.import_preset(call)
    chains = [str(sl.import_preset(call, section=title).chain) for title in raised.value.sections]
    assert chains == ["temperature(0.7) | top_k(50)", "greedy"]


def test_an_unresolved_dict_key_is_reported_by_its_variable_name():
    assert sl.import_preset("body = {'top_k': 3, field_name: 1}", "vllm").other_keys == ("<field_name>",)


def test_a_task_can_be_read_for_another_backend():
    task = "generation_kwargs:\n  do_sample: {}\n  temperature: 0.4"
    assert [str(sl.import_preset(task.format(v), "vllm").chain) for v in ("true", "false")] == [
        "temperature(0.4)",
        "greedy",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Use a temperature of 0.6 to 0.8 and top_p=0.9.", r"temperature is given as 0\.6 to 0\.8"),
        ("Use temperature 0,7 here.", "temperature must be a number.*0,7"),
        ("SamplingParams(temperature=args.heat)", r"temperature is args\.heat"),
        ("for heat in (1, 2):\n    SamplingParams(temperature=heat)", "line 2: temperature is heat"),
        ("heat = 1\nif hot:\n    heat = 2\nSamplingParams(temperature=heat)", "line 4: temperature is heat"),
        ("SamplingParams(top_k=3, **overrides)", r"\*\*overrides"),
        ("kwargs = {'top_k': 3}\nkwargs['top_k'] = 4\nSamplingParams(**kwargs)", r"\*\*kwargs"),
    ],
)
def test_a_range_or_unresolved_value_is_rejected(text, message):
    with pytest.raises(ValueError, match=message):
        sl.import_preset(text)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("Temperature: 0.9\nDRY: 0.8 / 1.5 / 3", "--dry-multiplier 0.8 --dry-base 1.5 --dry-allowed-length 3"),
        ("Temp 0.9, DRY (0.8, 1.5), min-p 0.1", "--dry-multiplier 0.8 --dry-base 1.5 --min-p 0.1"),
        ("- Temp: 0.9\n- DRY:\n  - Multiplier: 0.8\n  - Base: 1.5", "--dry-multiplier 0.8 --dry-base 1.5"),
        ("Use temp 0.9 and XTC threshold 0.2, probability 0.5.", "--xtc-threshold 0.2 --xtc-probability 0.5"),
        ("* Temperature - 0.9\n* Min-P (recommended) → 0.1\n* Rep. Pen.: 1.1", "--min-p 0.1 --repeat-penalty 1.1"),
        ("- Temperature: 0.9\n- Top K: disabled\n- Top P: off", "--top-k 0 --top-p 1"),
        ("We recommend min-p 0.1, and a temperature\nof 0.9 for stories.", "--min-p 0.1"),
        ("Use temperature 0.9 and your own top_k\n- 32 layers", ""),
        ("Use these:\n0.9 temperature\n0.1 min-p", "--min-p 0.1"),
        ("<!-- top_k 1 --><ul><li><b>Temperature</b>: 0.9</li><li><b>Min-P</b>: 0.1</li></ul>", "--min-p 0.1"),
        ('<div class="row">\n<span class="label">Temp:</span>\n<span>0.9</span>\n</div>', ""),
    ],
)
def test_short_names_and_wrapped_values_in_model_cards(text, flags):
    assert sl.import_preset(text, "llama.cpp").chain == sl.import_preset(f"--temp 0.9 {flags}", "llama.cpp").chain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Use temperature 0.8, with either a top_p of 0.8 or a typical_p of 0.3.", "either of two settings"),
        ("Temperature: 0.9\nXTC: 0.1 / 0.5", "line 2: XTC's values have no names"),
    ],
)
def test_ambiguous_statements_are_rejected(text, message):
    with pytest.raises(ValueError, match=message):
        sl.import_preset(text, "llama.cpp")


@pytest.mark.parametrize(
    "text",
    [
        "model.generation_config.temperature = 0.6\nmodel.generate(ids, do_sample=True, top_k=20)",
        "config = GenerationConfig(do_sample=True, top_k=20)\nconfig.update(temperature=0.6)",
        '"task": "story"\n"generation_kwargs":\n  "temperature": 0.6\n  "top_k": 20',
    ],
)
def test_updated_configurations_and_tasks_with_quoted_keys(text):
    assert str(sl.import_preset(text).chain) == "temperature(0.6) | top_k(20)"
