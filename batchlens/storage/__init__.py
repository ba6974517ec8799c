"""What we keep on disk or look up there: settings, the cache, tokenizers and our formats."""
