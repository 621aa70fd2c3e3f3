"""Decoders turn logits into sequences. Every module here is imported by the stage registry, so one file adds one."""
