"""Tokenizers, chat templates and model configurations, from disk or the hub."""
