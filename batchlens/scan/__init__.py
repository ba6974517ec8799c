"""A pass over a whole source, for `check` and `stats`."""
