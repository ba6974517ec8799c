"""Reading and writing files: text, JSON, atomic writes, the cache and remote stores."""
