"""Where the blocks of a scan are worked on: this machine, or a Ray cluster."""
