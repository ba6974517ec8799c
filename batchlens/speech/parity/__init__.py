"""An exported model against PyTorch, on the same clips."""
