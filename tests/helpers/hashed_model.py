"""A mock model whose logits are a pseudo-random function of the tokens, and so do not depend on the batch."""

import torch
from tiny_models import VOCAB_SIZE, create_mock_model


def compute_hashed_logits(tokens):
    return 3 * torch.randn(VOCAB_SIZE, generator=torch.Generator().manual_seed(hash(tuple(tokens)) % 2**32))


def create_hashed_model():
    return create_mock_model(compute_hashed_logits)


def get_token_ids(completions):
    return [completion.token_ids for completion in completions]
