"""A toy language model for tuning tests: it loops at a low temperature and samples improbable tokens at a high one."""

import torch
from tiny_models import VOCAB_SIZE, create_byte_tokenizer, create_mock_model

WORDS = [f" word{number:03}" for number in range(300)]
PROMPTS = WORDS[:48]


def create_word_model(*, always_repeat=False):
    """The next word depends only on the last. With `always_repeat`, every sampler repeats the last word."""
    generator = torch.Generator().manual_seed(0)
    ranks = torch.arange(1.0, len(WORDS) + 1)
    zipf = torch.where(ranks <= 40, -1.5 * ranks.log(), -10.0)
    table = torch.full((VOCAB_SIZE + len(WORDS),) * 2, -1e4)
    for row in range(len(table)):
        table[row, VOCAB_SIZE:] = zipf[torch.randperm(len(WORDS), generator=generator)]
        table[row, max(row, VOCAB_SIZE)] = 500.0 if always_repeat else 0.5
    return create_mock_model(lambda tokens: table[tokens[-1]], create_byte_tokenizer(*WORDS), context_length=128)
