"""MosaicML and litdata: shards of items, which an `index.json` describes."""
