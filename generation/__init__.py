"""Loads models and generates text: clients, the engine, decoders, selectors and backends."""
