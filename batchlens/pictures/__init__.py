"""The pictures of a sample: rebuilt from the tensors that a model gets, or decoded."""
