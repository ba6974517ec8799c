"""Samples as the loss sees them: ids, padding, trained tokens and chat turns."""
