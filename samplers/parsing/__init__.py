"""Parsing and validation of chain text, stage parameters and users' text files."""
