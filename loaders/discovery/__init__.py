"""From a path, a glob or a URL to the files of a source."""
