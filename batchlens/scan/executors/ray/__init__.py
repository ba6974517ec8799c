"""The engine `ray`: the scans of `check`, `stats` and `find` on many machines."""
