"""Runs: chains x prompts x samples on one or more models, saved incrementally and resumable.

- A *setting* is one pair of a model and a chain.
- A *part* is the texts of one model for a range of chains and a range of prompts.
- A *phase* is one pass over the parts: "texts" generates them, "judge" scores them with a second model, and "features"
  computes MAUVE's features. Each phase writes one file per part.
- A *work unit* is a function call that a worker executes with its loaded model, such as one phase of one part.
"""
