"""The panes of the main screen, and the frame that they share."""
