"""Import preset files and print what each does, on every engine that it could be for.

    python scripts/check_presets.py FILE...

Each chain is also exported to every form. The exit status is 1 if a file cannot be imported, or if an export that
lists no loss imports back to another distribution.
"""

import sys
from pathlib import Path

import torch

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.engines.registry import EXPORT_PROFILES
from samplerlab.samplers.presets.exporter.api import export_preset, get_export_forms
from samplerlab.samplers.presets.importer.api import AmbiguousPresetError, Preset, import_preset
from samplerlab.samplers.vocabulary import Vocabulary

VOCAB_SIZE = 2000
VOCAB = Vocabulary([b" %d" % token for token in range(VOCAB_SIZE)], lambda text: [len(text)], eos_token_ids=[0])


def import_all_presets(path: Path, section: str | None = None) -> list[Preset]:
    """Import `path` once for each engine and section that it could mean."""
    try:
        return [import_preset(path, section=section)]
    except AmbiguousPresetError as error:
        print(f"  ambiguous: {error}")
        by_engine = [import_preset(path, engine, section=section) for engine in error.engines]
        return by_engine + [preset for title in error.sections for preset in import_all_presets(path, title)]


def compute_chain_distance(first: Chain, second: Chain) -> float:
    """Return the maximum total variation distance of `first` and `second` on random logits."""
    if first.search_stage or second.search_stage:
        return float(first != second)
    logits = 3 * torch.randn(8, VOCAB_SIZE, generator=torch.Generator().manual_seed(0))
    a, b = (chain.start([*logits.argmax(1).tolist()] * 2, vocab=VOCAB) for chain in (first, second))
    return max(float((a.probs(row) - b.probs(row)).abs().sum()) / 2 for row in logits)


def check_round_trips(preset: Preset) -> bool:
    """Print `preset`, and return whether each of its lossless exports imports back to the same distribution."""
    print(f"  {preset.engine} ({preset.form}): {preset.chain}")
    ignored = {key: unused.reason for key, unused in preset.ignored.items() if not unused.off}
    fields = {name: getattr(preset, name) for name in ("implied", "unmodelled", "options", "other_keys")}
    for name, value in (fields | {"ignored": ignored, "notes": preset.differences + preset.notes}).items():
        if value:
            print(f"    {name}: {value}")
    exports = [
        export_preset(preset.chain, engine, form) for engine in EXPORT_PROFILES for form in get_export_forms(engine)
    ]
    lossless = [export for export in exports if not export.losses]
    max_distance = max(
        (compute_chain_distance(preset.chain, import_preset(e.text, e.engine).chain) for e in lossless), default=0
    )
    print(f"    {len(lossless)} of {len(exports)} exports list no loss; they import back within {max_distance:.1e}")
    return max_distance <= 1e-3


def main(paths: list[str]) -> int:
    passed = True
    for path in map(Path, paths):
        print(path.name)
        try:
            passed &= all([check_round_trips(preset) for preset in import_all_presets(path)])  # noqa: C419  (each prints)
        except ValueError as error:
            print(f"  {error}")
            passed = False
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
