"""Refuse a configured query that could write, before a server sees it.

The servers' own guards fall short. ClickHouse's read-only mode allows temporary tables and table
functions. On a Bolt server a schema change can outlive a rollback, and ArcadeDB even makes one
when it is only asked to EXPLAIN it.
"""

from __future__ import annotations

import re

from batchlens.loaders.database.connection import DatabaseError

_STRINGS = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Strings, quoted names and comments, in which a keyword means nothing.
SQL_IGNORED = re.compile(rf"{_STRINGS}|`(?:\\.|[^`\\])*`|--[^\n]*|/\*.*?\*/", re.DOTALL)
CYPHER_IGNORED = re.compile(rf"{_STRINGS}|`[^`]*`|//[^\n\r]*|/\*.*?\*/", re.DOTALL)
_SQL_WRITES = re.compile(
    r"\b(INTO\s+OUTFILE|INSERT\s+INTO)\b|;"
    r"|\b(url|file|s3|gcs|hdfs|azureBlobStorage|remote|executable|mysql|postgresql|sqlite"
    r"|mongodb|redis|odbc|jdbc)(Cluster|Secure)?(?=\s*\()",
    re.IGNORECASE,
)
# Not as a property, a label, a parameter or the key of a map. `CALL {` is only a subquery.
_CYPHER_WRITES = re.compile(
    r"(?<![$:.])\b(CREATE|INSERT|MERGE|SET|REMOVE|DELETE|DROP|ALTER|FOREACH|LOAD\s+CSV"
    r"|IN\s+(\w+\s+){0,2}TRANSACTIONS|CALL(?!\s*[({]))\b(?!\s*:)|;",
    re.IGNORECASE,
)
# What may stand before the first clause. EXPLAIN may not: it returns no rows, so none would leak.
_CYPHER_PREFIX = re.compile(
    r"(?:[\s{]*(?:PROFILE\b|CYPHER\b(?:\s+\d[\d.]*)?(?:\s+\w+\s*=\s*\w+)*"
    r"|USE\b\s*(?:\w+|`+)(?:\s*\.\s*(?:\w+|`+))*(?:\s*\((?:[^()]|\([^()]*\))*\))?))*",
    re.IGNORECASE,
)
_CYPHER_OPENERS = ("MATCH", "OPTIONAL", "WITH", "UNWIND", "RETURN", "CALL", "LET", "WHEN")


def read_only_sql(query: str) -> str:
    return _require_read_only(query, "clickhouse", SQL_IGNORED, ("SELECT", "WITH"), _SQL_WRITES)


def read_only_cypher(query: str) -> str:
    # Neo4j turns these into characters before it parses, so one could hide a quote.
    query = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), query)
    return _require_read_only(
        query, "neo4j", CYPHER_IGNORED, _CYPHER_OPENERS, _CYPHER_WRITES, _CYPHER_PREFIX
    )


def _require_read_only(
    query: str,
    section: str,
    ignored: re.Pattern[str],
    openers: tuple[str, ...],
    writes: re.Pattern[str],
    prefix: re.Pattern[str] | None = None,
) -> str:
    """The query without its last semicolon."""
    # A quoted name stays a name, or the word after it would be taken for one.
    bare = ignored.sub(lambda text: ("`" if text[0][0] == "`" else " ") * len(text[0]), query)
    if bare.rstrip().endswith(";"):
        end = bare.rindex(";")
        query, bare = query[:end], bare[:end]
    clauses = prefix.sub("", bare, count=1) if prefix else bare
    first = next(iter(re.findall(r"\w+", clauses)), "nothing").upper()
    if first not in openers:
        why = f"it starts with {first}"
    elif found := writes.search(bare):
        why = "it has several statements" if found[0] == ";" else f"it uses {found[0]}"
    else:
        return query
    raise DatabaseError(
        f"The query in [{section}] was not run: {why}, and may write.",
        "batchlens only runs queries that read.",
    )
