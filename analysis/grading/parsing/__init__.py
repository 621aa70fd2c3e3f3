"""Parsers for the markers, numbers, formulas and phrases in a response."""
