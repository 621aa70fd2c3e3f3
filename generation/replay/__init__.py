"""Evaluation of models and chains on given tokens: scoring, teacher forcing and branching."""
