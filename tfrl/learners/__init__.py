"""From experience to gradient steps, in NumPy, so that a device learns with the same code as `fit`."""
