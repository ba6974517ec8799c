"""Settings from flags, the environment, `.env` and `batchlens.toml`."""
