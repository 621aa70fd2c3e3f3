"""Engine-independent settings and steps, and the rules for rewriting and comparing chains of them."""
