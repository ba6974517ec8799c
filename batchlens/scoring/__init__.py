"""The loss of each sample and token under a model: computing, storing and summarising it."""
