"""On the `PYTHONPATH` of a script's subprocesses, so that none of them takes a step either."""
