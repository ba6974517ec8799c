"""The rules, the interface that they are written against, and their report."""
