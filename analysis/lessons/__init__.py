"""The lessons of the Learn page, and the recorded model output that they run on."""
