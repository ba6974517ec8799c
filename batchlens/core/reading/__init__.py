"""Samples as the loss sees them: ids, padding, trained tokens and chat turns.

`loss.py` turns a block into tracks. `block.py` offers them to the rules, without the broken rows.
`sample.py` offers one row to the views, even if it is broken.
"""
