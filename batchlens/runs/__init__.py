"""Recorded training runs: the tap, its format on disk, and the way from a spike to its rows."""
