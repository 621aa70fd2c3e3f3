"""Conversion between text and token ids: prompts, chat templates, detokenization and reasoning blocks."""
