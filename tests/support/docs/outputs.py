"""Compares the output that a page shows with the real one, and rewrites it on request."""

import json
import re
from difflib import SequenceMatcher

from tests.support.docs.listed import VARYING
from tests.support.docs.pages import ROOT

CUT = "..."  # On a line of its own, it stands for any number of lines.


def as_shown(output, language):
    if language == "json":
        output = json.dumps(json.loads(output), indent=2, ensure_ascii=False)
    return "".join(f"{line.rstrip()}\n" for line in output.strip("\n").splitlines())


def matches(shown, real):
    shown, real = (re.sub("|".join(VARYING), "<varies>", text) for text in (shown, real))
    lines = shown.splitlines(keepends=True)
    pattern = "".join(r"(?:.*\n)*" if line.strip() == CUT else re.escape(line) for line in lines)
    return re.fullmatch(pattern, real) is not None


def with_same_cuts(shown, real):
    """The real output, reduced to the passages that are most like those shown."""
    passages = re.split(rf"^ *{re.escape(CUT)}\n", shown, flags=re.MULTILINE)
    if len(passages) == 1:
        return real
    lines, kept, position = real.splitlines(keepends=True), [], 0
    for passage in filter(None, passages):
        start, stop = _most_similar(passage, lines, position)
        if start > position:
            kept.append(f"{CUT}\n")
        kept += lines[start:stop]
        position = stop
    if position < len(lines):
        kept.append(f"{CUT}\n")
    return "".join(kept)


def _most_similar(passage, lines, position):
    """A range of lines. Rewording may have made the passage a line longer or shorter."""
    length = passage.count("\n")
    ranges = [
        (start, start + size)
        for start in range(position, len(lines))
        for size in (length, length + 1, max(1, length - 1))
    ]

    def similarity(bounds):
        words = "".join(lines[slice(*bounds)]).split()
        return SequenceMatcher(None, passage.split(), words, autojunk=False).ratio()

    return max(ranges, key=similarity, default=(position, position))


def rewrite(page, texts):
    """Give each block in `texts` its new text, from the last up so that line numbers hold."""
    path = ROOT / page.name
    lines = path.read_text().splitlines(keepends=True)
    for block, text in reversed(texts.items()):
        lines[block.line : block.line + block.text.count("\n")] = [text]
    path.write_text("".join(lines))
