"""Tests whether a server samples from the distribution of a chain.

- A *position* is a prompt after which the check samples the next token. A *draw* is one such sample.
- A *context* is the input of one sampling step: the server's top logprobs there, and the preceding tokens.
- A *category* is the outcome of a draw: the index of its token among the top logprobs, the *listed* tokens, or one
  further index for all other tokens.
- A *scenario* is one assumption about what the logprobs leave unknown: the shape of the unlisted tail, the offset of
  the logits, and the numerical noise between requests. A chain has one predicted distribution per scenario.
- An *order* is a hypothesis of which stages the server runs, and in what sequence. A *variant* of an order has one
  stage omitted, moved or restored.
- *Evidence* is a log likelihood ratio between two orders, in nats.
"""
