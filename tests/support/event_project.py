"""Where the example event project is, and the size of its samples in the tests."""

from pathlib import Path

PROJECT = Path(__file__).parents[2] / "examples" / "events"
EVENTS = 4000
