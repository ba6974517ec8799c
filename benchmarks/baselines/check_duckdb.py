"""The same three questions as check_loop.py, put to DuckDB over a file or mapped Arrow files."""

import sys
from pathlib import Path

import duckdb

source = Path(sys.argv[1])
if source.is_dir():
    import pyarrow as pa

    shards = sorted(source.glob("*.arrow"))
    rows = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(s))).read_all() for s in shards)
else:
    rows = (duckdb.read_parquet if source.suffix == ".parquet" else duckdb.read_json)(str(source))
query = """
    select count_if(list_max(labels) = -100),
           count_if(list_max(input_ids) >= 49152),
           count_if(list_sum(attention_mask) = 512)
    from rows
"""
print(*duckdb.sql(query).fetchall()[0])
