"""Every version must open this saved preset. Never write the fixture again; add another for a new format."""

import shutil
from pathlib import Path

from samplerlab.analysis.presets import store
from samplerlab.samplers.chain import Chain

FIXTURE = Path(__file__).parents[1] / "fixtures" / "presets-format-1"
NAME, MODEL = "Café stories", "openai-community/gpt2"
CHAIN = (
    'logit_bias({13: -inf, " the": -2}) | penalties(repeat=1.1, last_n=64) | dry(0.8, 1.75, 2, -1) | ~top_k(40) '
    "| top_p(0.95, min_keep=2) | temperature(0.8) | mirostat_v2(tau=3, eta=0.1)"
)


def test_a_preset_of_format_1_opens_and_keeps_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLERLAB_HOME", str(tmp_path))
    shutil.copytree(FIXTURE, tmp_path / "presets")
    preset = store.find_preset(NAME, MODEL)
    assert (store.list_presets(), store.list_read_errors()) == ([preset], [])
    assert preset.chain == Chain.parse(CHAIN)
    assert (preset.note, preset.saved_at) == ("Warm, with few repeats.", "2027-01-02T16:06:37+00:00")
    assert store.save_preset(NAME, MODEL, "greedy").name == f"{NAME} (2)"
