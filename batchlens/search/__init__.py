"""Filter expressions, and `find`."""
