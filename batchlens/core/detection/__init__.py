"""Choosing a split's convention: the declared layouts, and the evidence that picks one."""
