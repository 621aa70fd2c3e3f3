"""An example backend. Copied to generation/backends/, it makes `load_model("alphabet")` work."""

from string import ascii_lowercase

import torch

from samplerlab.generation.backends.token_list_backend import TokenListBackend
from samplerlab.generation.loading.model_factory import create_local_model
from samplerlab.generation.loading.registry import ModelLoader
from samplerlab.generation.tokenization.prompt_encoder import PromptEncoder
from samplerlab.samplers.vocabulary import Vocabulary


class AlphabetBackend(TokenListBackend):
    """The next letter of the alphabet is the most probable token, the one after it the second, and so on."""

    def compute_logits(self, segments):
        last_tokens = [token for id_, _, output_count in segments for token in self.sequences[id_][-output_count:]]
        return -((torch.arange(26.0) - torch.tensor(last_tokens)[:, None] - 1) % 26)


class AlphabetLoader(ModelLoader):
    def can_load(self, model):
        return model == "alphabet"

    def load_model(self, model, options):
        vocab = Vocabulary([letter.encode() for letter in ascii_lowercase], _encode_letters)
        return create_local_model(model, PromptEncoder(vocab), AlphabetBackend(), context_length=256)


def _encode_letters(text):
    return [ascii_lowercase.index(letter) for letter in text if letter in ascii_lowercase]
