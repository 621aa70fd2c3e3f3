"""Turns parsed keys and values into a `Preset`. The entry point is `api.import_preset`."""
