"""Readers for each file format. `files` selects one by extension.

A *role* is a column's purpose, such as prompt or answer. Each reader takes `columns`, a `ColumnMatcher` that recognizes
the column names of each role.
"""
