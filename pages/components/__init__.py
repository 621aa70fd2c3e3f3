"""Widgets, forms and the live view that several pages share."""
