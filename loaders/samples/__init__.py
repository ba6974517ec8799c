"""From records, columns and Python objects to samples and batches."""
