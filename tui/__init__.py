"""The Textual app. `launch`, `session` and `worker` start without importing Textual."""
