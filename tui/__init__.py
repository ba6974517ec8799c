"""The Textual app. `launch` and `state` can be imported without Textual, which is slow to load."""
