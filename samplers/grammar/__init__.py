"""Constrained decoding: compiles GBNF grammars and JSON schemas, and computes their token masks with llguidance."""
