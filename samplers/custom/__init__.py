"""User-defined stages: the `stage` and `token_filter` decorators, and the fingerprints stored with runs."""
