"""Run the benchmarks, and print their tables as Markdown."""

from __future__ import annotations

import argparse
import compileall
import os
import tempfile
from pathlib import Path

import batchlens
from benchmarks.chats import chats
from benchmarks.databases import tables
from benchmarks.export import export
from benchmarks.hub import hub
from benchmarks.large_sources import large_sources
from benchmarks.long_run import long_run
from benchmarks.machines import machines
from benchmarks.memory import find_out, long_record, long_rows
from benchmarks.moving import next_sample
from benchmarks.opening import first_paint
from benchmarks.scale import scale
from benchmarks.scan import scan, scan_files
from benchmarks.score import score
from benchmarks.source_rows import source_rows
from benchmarks.speech import speech
from benchmarks.tap import tap


def main() -> None:
    benchmarks = {
        "first-paint": first_paint,
        "next-sample": next_sample,
        "export": export,
        "large-sources": large_sources,
        "scale": scale,
        "long-rows": long_rows,
        "find-out": find_out,
        "long-record": long_record,
        "long-run": long_run,
        "hub": hub,
        "scan-files": scan_files,
        "scan": scan,
        "chats": chats,
        "score": score,
        "machines": machines,
        "tables": tables,
        "tap": tap,
        "source-rows": source_rows,
        "speech": speech,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(benchmarks))
    parser.add_argument("--runs", type=int, default=5)
    default = Path(tempfile.gettempdir(), f"batchlens-workloads-{os.getuid()}")
    parser.add_argument("--data", type=Path, default=default, help="where 6 GB of data is kept")
    args = parser.parse_args()
    # As pip does on installing. An editable install may otherwise compile on every start.
    compileall.compile_dir(Path(batchlens.__file__).parent, quiet=1)
    for linked in ("tui", "loaders", "themes"):
        compileall.compile_dir(Path(batchlens.__file__).with_name(linked), quiet=1)
    for name in [args.only] if args.only else benchmarks:
        benchmarks[name](args.data, args.runs)
        print(flush=True)


if __name__ == "__main__":
    main()
