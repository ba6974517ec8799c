"""The user's own dataset and collator, run in a child process."""
