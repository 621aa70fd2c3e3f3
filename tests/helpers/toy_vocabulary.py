"""Small vocabularies for testing stages without a model."""

from functools import cache

from samplerlab.samplers.vocabulary import Vocabulary

WORDS = ["the", " the", "th", "he", " then", "other", "yes", " yes", "no", " no", "cat", " cat", "at", ".\n", "\n\n"]


def build_vocabulary(pieces, eos_token_ids=()):
    """Return a vocabulary of `pieces` that encodes text by greedy longest match."""
    ids, max_length = {piece: token for token, piece in enumerate(pieces)}, max(map(len, pieces))

    def encode_text(text):
        rest, tokens = text.encode(), []
        while rest:
            piece = next(rest[:length] for length in range(max_length, 0, -1) if rest[:length] in ids)
            tokens.append(ids[piece])
            rest = rest[len(piece) :]
        return tokens

    return Vocabulary(pieces, encode_text, eos_token_ids)


@cache
def build_toy_vocabulary(size=300):
    """Return the first `size` of: the EOS token (id 0), `WORDS`, the 256 bytes, and synthetic words."""
    pieces = [b"<end>", *(word.encode() for word in WORDS), *(bytes([byte]) for byte in range(256))]
    pieces += [b" w%d" % token for token in range(len(pieces), size)]
    return build_vocabulary(pieces[:size], eos_token_ids=[0])
