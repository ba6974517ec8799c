"""Rules, and the scans that run them: `check`, `stats` and `find`."""
