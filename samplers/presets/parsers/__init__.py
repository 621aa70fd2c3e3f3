"""Parsers that turn a preset file into documents. None of them executes what it reads.

A *document* holds the keys and values of one preset. A file can have several, and a *section* is one with its title.
"""
