"""The result and error types of `import_preset`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from samplerlab.samplers.chain import Chain
from samplerlab.samplers.presets.parsers.document import PresetDocument


class UnusedKey(NamedTuple):
    """A key of the imported file that is not represented in the chain."""

    value: str  # as written in the file, truncated
    reason: str
    off: bool = False  # whether the value disables the setting, so that ignoring it has no effect


class PresetOrigin(NamedTuple):
    """The file and section that a preset was imported from. An export of the same form is merged into it."""

    text: str
    newline: str
    filename: str
    section: str
    document: PresetDocument


@dataclass(frozen=True)
class Preset:
    chain: Chain  # the stages that the engine runs, in its order
    engine: str  # a key of PROFILES
    form: str  # a key of that engine's forms
    implied: dict[str, Any]  # engine defaults that affect the chain, for keys that the file omits
    ignored: dict[str, UnusedKey]  # sampling keys that have no effect in the engine
    unmodelled: dict[str, UnusedKey]  # keys that the engine applies but no stage can express
    other_keys: tuple[str, ...]  # keys that are not a sampling setting of any engine
    options: dict[str, Any]  # stop strings, length limits and the seed, as arguments of `generate`
    differences: tuple[str, ...]  # known differences between the engine's implementation and the chain's stages
    notes: tuple[str, ...]
    raw_settings: dict[str, Any] = field(repr=False)  # before the engine's special values are applied
    origin: PresetOrigin | None = field(default=None, repr=False, compare=False)

    def list_source_losses(self, engine: str, preserved_keys: Mapping[str, UnusedKey] | None = None) -> list[str]:
        """List the behavior of the imported file that an export to `engine` loses because the chain cannot express it.

        `preserved_keys` are the unmodelled keys that the exported text still contains.
        """
        losses = [
            f"{key} = {unused.value} ({unused.reason}) is not in the chain."
            for key, unused in self.unmodelled.items()
            if (preserved_keys or {}).get(key) != unused
        ]
        return losses + [f"In the source: {text}" for text in self.differences if engine != self.engine]


class AmbiguousPresetError(ValueError):
    """The input gives different chains depending on the engine or the section.

    `engines` or `sections` lists the choices.
    """

    def __init__(
        self, message: str, engines: Sequence[str] = (), sections: Sequence[str] = (), program: str = ""
    ) -> None:
        super().__init__(message)
        self.engines, self.sections = tuple(engines), tuple(sections)
        self.program = program  # the program that the flags are for, if it is not a known engine
