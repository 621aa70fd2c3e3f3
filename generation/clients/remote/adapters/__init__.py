"""One adapter per engine: its routes, its request bodies and its reply format."""
