"""The manual's table of layouts is made from their declarations. UPDATE_DOCS=1 rewrites it."""

import os
import re

from batchlens.core.detection.layouts import LAYOUTS
from tests.support.docs.pages import ROOT

_TABLE = re.compile(r"(^\| Layout \|.*\n.*\n)((?:\|.*\n)*)", re.MULTILINE)


def row(layout):
    needs = (
        " or ".join(f"`{name}`" for name in names) or f"*{role.value}*"
        for role, names in layout.needs.items()
    )
    return f"| {layout.name} | {', '.join(needs)} | {layout.summary} |\n"


def test_the_table_has_every_layout():
    page, rows = ROOT / "docs/conventions.md", "".join(map(row, LAYOUTS))
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(_TABLE.sub(lambda table: table[1] + rows, page.read_text()))
    assert _TABLE.search(page.read_text())[2] == rows
