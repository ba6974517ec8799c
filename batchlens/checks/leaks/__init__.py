"""Finding the prompts of held-out data in training samples, whatever the form of either."""
