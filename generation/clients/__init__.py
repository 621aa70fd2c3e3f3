"""Engine clients: the only route by which code above `generation` runs a model."""
