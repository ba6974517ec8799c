"""`batchlens attach`: a loss curve above the usual panes, which show one step of the run."""
