"""A recorded run on disk. The tap writes it, so it needs NumPy and nothing else."""
