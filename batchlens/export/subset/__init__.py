"""Write samples as a .jsonl, .parquet or .pt dataset. A value that would change is refused."""
