import pytest
import torch

from samplerlab.samplers.stage import STAGES

TEXT = "The capital of France is Paris. The old man looked at the sea and said, the old man looked at the"


@pytest.fixture(scope="session", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def real_logits(request):
    """Pairs of prefix token ids and a pretrained model's next-token logits, at a range of entropies."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(request.param)(TEXT).input_ids
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(request.param, dtype=torch.float32)
        logits = model(torch.tensor([ids])).logits[0]
    return [(ids[:length], logits[length - 1].clone()) for length in (3, 5, 8, 16, len(ids))]


@pytest.fixture
def restore_stage_registry():
    """Unregisters the stages that a test declares."""
    original_names = set(STAGES)
    yield
    for name in set(STAGES) - original_names:
        del STAGES[name]
