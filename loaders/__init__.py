"""Sources of samples: one module a format, and what they share."""
