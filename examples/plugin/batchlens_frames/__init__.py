"""An example plug-in for batchlens."""
