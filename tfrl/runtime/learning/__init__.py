"""Learning on a device, from a file that was exported with `trainable=True`. It needs NumPy and LiteRT alone."""
