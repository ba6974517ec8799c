"""The panes of the main screen, and those that open from them."""
