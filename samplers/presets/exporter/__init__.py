"""Turns a chain into an engine's settings and a list of losses. The entry point is `api.export_preset`.

A *loss* is a difference between the chain and what the engine runs for the exported text. A *form* is one format in
which an engine accepts settings, such as flags or a request body.
"""
