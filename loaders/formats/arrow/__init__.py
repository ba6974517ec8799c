"""Arrow files, and the record batches that Parquet shares with them."""
