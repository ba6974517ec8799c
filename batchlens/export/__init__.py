"""Writing samples out: the JSON dump of a batch, and subsets in other formats."""
