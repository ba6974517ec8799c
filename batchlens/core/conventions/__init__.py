"""Which field plays which role, and how the loss reads the labels."""
