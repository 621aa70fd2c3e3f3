import numpy as np
import pytest

from samplerlab.generation.backends.toy import create_toy_model


@pytest.mark.parametrize("text", ["ice cream 3, tea 1", "ice cream: 75%\r\n\r\ntea=25%", " ice cream\t.75; tea 0.25, "])
def test_toy_model_accepts_common_separators(text):
    model = create_toy_model(text)
    assert model.vocab.pieces == [b" ice cream", b" tea"]
    np.testing.assert_allclose(model.logits("").softmax(0), [0.75, 0.25], atol=1e-6)


@pytest.mark.parametrize("text", ["", "cat", "cat 0,5", "cat -1", "cat 1, cat 2", "cat 0"])
def test_invalid_toy_distribution_is_rejected(text):
    with pytest.raises(ValueError):
        create_toy_model(text)
