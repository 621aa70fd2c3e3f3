"""The HTML report of a run, and its other export formats."""
