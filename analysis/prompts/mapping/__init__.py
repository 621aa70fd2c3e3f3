"""Assigns roles to columns, and builds the prompt, reference and answer of each record.

A *record* is one item of a file, keyed by column name. A *role* is a column's purpose, such as prompt or answer.
"""
