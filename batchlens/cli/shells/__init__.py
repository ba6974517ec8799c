"""Tab completion: what the parsers accept, as tables, and a script a shell that reads them."""
