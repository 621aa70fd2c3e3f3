"""Plotly figures as plain dicts, shared by the app and the report."""
