"""The default decoder, which draws each token from the chain's distribution."""

from typing import ClassVar

from samplerlab.generation.decoders.protocol import Decoder, DecoderStage
from samplerlab.generation.engine.sequence import GenerationSequence
from samplerlab.generation.schemas.capability import Capability
from samplerlab.samplers.chain import Chain


class SamplingStage(DecoderStage):
    """The decoder of a chain that names none, so it has no `name` in chain text.

    It needs no `run_step`: the engine's batch sampler extends the root sequences of all sampling decoders together.
    """

    title = "Sampling"
    selection_note = "It draws each token from the chain's distribution."
    coverage_note = ""
    required_capabilities: ClassVar[frozenset[Capability]] = frozenset()
    is_sampling = True

    def create_decoder(self, root: GenerationSequence) -> Decoder:
        return Decoder(root)


_SAMPLING_STAGE = SamplingStage()


def get_decoder_stage(chain: Chain) -> DecoderStage:
    """Return the decoder stage that ends `chain`, or the sampling stage if there is none."""
    return chain.search_stage if isinstance(chain.search_stage, DecoderStage) else _SAMPLING_STAGE
