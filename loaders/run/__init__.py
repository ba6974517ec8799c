"""A recorded run as a source."""
