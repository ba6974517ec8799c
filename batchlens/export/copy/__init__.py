"""A copy of a source in its own format, without some of its rows."""
