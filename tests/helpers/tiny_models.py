"""Models for fast tests: small random networks, and mocks whose logits come from a function."""

from types import SimpleNamespace

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import samplerlab as sl
from samplerlab.generation.backends.function_backend import FunctionBackend
from samplerlab.generation.loading.model_factory import create_local_model
from samplerlab.generation.tokenization.prompt_encoder import TransformersPromptEncoder

EOS_TOKEN_ID = 0
VOCAB_SIZE = 257
TINY_CONFIG = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.3,
    "bos_token_id": EOS_TOKEN_ID,
    "eos_token_id": EOS_TOKEN_ID,
    "pad_token_id": None,
}


def create_byte_tokenizer(*words, size=VOCAB_SIZE):
    """Return a tokenizer with an EOS token, 256 byte tokens and `words`. Unused tokens pad the bytes to `size`."""
    names = [
        "<end>",
        *sorted(pre_tokenizers.ByteLevel.alphabet()),
        *(f"<{index}>" for index in range(VOCAB_SIZE, size)),
    ]
    backend = Tokenizer(models.BPE({name: index for index, name in enumerate(names)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    tokenizer.add_tokens(list(words))
    return tokenizer


def create_random_network(model_type="llama", seed=0, **changes):
    settings = {name: value for name, value in (TINY_CONFIG | changes).items() if value is not ...}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(model_type, **settings)
        ).eval()


def create_random_model(model_type="llama", **changes):
    return sl.load_model(create_random_network(model_type, **changes), tokenizer=create_byte_tokenizer())


def save_random_model(directory, seed=0):
    create_random_network(seed=seed).save_pretrained(directory)
    create_byte_tokenizer().save_pretrained(directory)
    return str(directory)


class RecordingBackend(FunctionBackend):
    """Logits from `function(tokens)`. `calls` has each forward pass's decode and prefill counts."""

    def __init__(self, function):
        super().__init__(lambda tokens: torch.as_tensor(self.function(list(tokens)), dtype=torch.float32))
        self.function, self.calls, self.before_decode = function, [], lambda: None

    def run_forward(self, segments):
        decode_count = sum(len(token_ids) == 1 and bool(self.sequences[id_]) for id_, token_ids, _ in segments)
        self.calls.append((decode_count, len(segments) - decode_count))
        if decode_count:
            self.before_decode()
        return super().run_forward(segments)


def create_mock_model(function, tokenizer=None, context_length=64, eos_token_ids=None):
    tokenizer = tokenizer or create_byte_tokenizer()
    network = SimpleNamespace(
        config=transformers.LlamaConfig(vocab_size=len(tokenizer) + 8, bos_token_id=EOS_TOKEN_ID, eos_token_id=None),
        generation_config=SimpleNamespace(eos_token_id=eos_token_ids),
    )
    encoder = TransformersPromptEncoder(tokenizer, network)
    return create_local_model("function", encoder, RecordingBackend(function), context_length)


def create_scripted_model(*pieces, **options):
    """Return a model that continues a one-token prompt with `pieces` (text or bytes), and then with EOS."""
    tokenizer = create_byte_tokenizer(*(piece for piece in pieces if isinstance(piece, str) and len(piece) > 1))

    def compute_logits(tokens):
        next_token_id = script[len(tokens) - 1] if len(tokens) <= len(script) else EOS_TOKEN_ID
        return 20.0 * (torch.arange(len(tokenizer)) == next_token_id)

    model = create_mock_model(compute_logits, tokenizer, **options)
    script = [model.vocab.pieces.index(piece.encode() if isinstance(piece, str) else piece) for piece in pieces]
    return model
