"""Recorded training runs: the tap, its format on disk, and ranking the rows behind a loss spike."""
