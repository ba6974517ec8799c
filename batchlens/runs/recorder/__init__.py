"""The tap, which lives inside the training job. It needs NumPy and nothing else."""
