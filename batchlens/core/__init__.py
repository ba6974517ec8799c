"""Samples, blocks, conventions, and how the loss reads them. NumPy only, and no I/O."""
