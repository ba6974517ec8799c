"""What the panes and `show` draw, as pure functions of a sample."""
