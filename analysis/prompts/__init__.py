"""Prompt sets and text sets: built in, typed, or read from a file.

Data flows from `api` through `readers` (file to records) and `mapping` (records to rows by role) into a `PromptSet` or
a `TextSet`.

A *record* is one item of the file, keyed by column name. A *role* is a column's purpose, such as prompt, answer or
choices, and a *row* is keyed by role. A *reference* is a human-written output for a prompt.
"""
