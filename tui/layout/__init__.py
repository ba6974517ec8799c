"""Pure functions from samples to lines of text and colour roles."""
