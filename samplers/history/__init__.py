"""The token history of a sequence, and the queries that repetition penalties make on it."""
