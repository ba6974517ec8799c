"""ClickHouse and Neo4j: a table as a source, and what was known at a sample's cutoff.

The drivers are imported by the first query.
"""
