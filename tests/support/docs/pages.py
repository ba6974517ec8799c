"""The manual's pages, taken apart into fenced blocks, inline code, links and headings."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[3]
_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def commands(self):
        """Those of a shell block, each on one line and without its comment."""
        lines = re.sub(r"\s*\\\n\s*", " ", self.text).splitlines() if self.language == "sh" else []
        return [bare for line in lines if (bare := re.sub(r"(^|\s+)#( .*|$)", "", line).strip())]

    @property
    def file(self):
        """A block that starts with a comment such as `# lens.py` is that file."""
        named = re.match(r"# ([\w/]+\.(py|yaml))\b", self.text)
        return named[1] if named and self.language != "sh" else None


@dataclass(frozen=True)
class Page:
    name: str

    @cached_property
    def text(self):
        return (ROOT / self.name).read_text()

    @cached_property
    def blocks(self):
        return [
            Block(self.name, self.text.count("\n", 0, m.start()) + 1, m[2], dedent(m[3]))
            for m in _FENCE.finditer(self.text)
        ]

    @cached_property
    def prose(self):
        return _FENCE.sub("", self.text)

    @property
    def spans(self):
        found = re.findall(r"`([^`]+)`", self.prose)
        return [" ".join(span.replace(r"\|", "|").split()) for span in found]

    @property
    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", self.prose))

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


PAGES = [
    Page(str(path.relative_to(ROOT)))
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/*.md", "examples/*/README.md")
    for path in sorted(ROOT.glob(pattern))
]
BLOCKS = [block for page in PAGES for block in page.blocks]
