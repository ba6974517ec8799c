"""Samples, batches, conventions and the views of them. NumPy only, and no I/O."""
