"""A first lens.py and batchlens.toml for a project, worked out from its source."""
