"""Matchers: each grades a response against one type of expected answer. `selection` chooses among them."""
