"""What to search for, from flags or from a line typed in the app."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.core.rollouts.measures import GROUP_FLAT
from batchlens.search import expression
from batchlens.search.expression import FINDING_COUNTS, MEASURES, Name, Search, parts_of

_PREFIX = re.compile(r"(text|regex|re|ids?|event|where):\s*(.*)", re.DOTALL)
_LOOKS_LIKE_EXPRESSION = re.compile(
    rf"[(\s]*(not\s+)?[(\s]*(({'|'.join(expression.SEARCHES)}|field)\(|"
    rf"[\w.]+(\s*[-+*/%]\s*[\w.]+)*\s*([<>]=?|[=!]=)\s*\S|.+\sin\s+(findings|text|events)\b|"
    rf"[\w.]+\s+(not\s+)?in\s+[(\[]|(\"[^\"]+\"|'[^']+')\s+(not\s+)?in\s+[\w.]+(\)|$|\s+(and|or)\b))"
)


@dataclass(frozen=True)
class Query:
    test: Any
    sort: Any = None
    ignore_case: bool = False
    collated: bool = False
    """Whether to search what the collator returns."""

    @property
    def parts(self) -> list[Name | Search]:
        return [*parts_of(self.test), *parts_of(self.sort)]

    @property
    def bare_names(self) -> set[str]:
        """The names outside `field("…")`. Such a name means a built-in, if there is one."""
        return {part.name for part in self.parts if isinstance(part, Name) and not part.is_field}

    @property
    def needs_findings(self) -> bool:
        return "has" in self.search_kinds or not self.bare_names.isdisjoint(FINDING_COUNTS)

    @property
    def reads_tokens(self) -> bool:
        searches = self.search_kinds & {"text", "regex", "ids"}
        return bool(searches or self.bare_names.intersection(MEASURES) - {"index"})

    @property
    def search_kinds(self) -> set[str]:
        return {part.kind for part in self.parts if isinstance(part, Search)}


def term(kind: str, *wanted: Any) -> Search:
    try:
        return expression.search(kind, *wanted)
    except ValueError as error:
        raise BatchlensError(f"Cannot search for that: {error}.") from None


def ids_term(text: str) -> Search:
    words = text.replace(",", " ").strip("[] ").split()
    ids = (int(word) if re.fullmatch(r"-?\d{1,18}", word) else word for word in words)
    return term("ids", *ids)


def parse_search_box(text: str) -> tuple[Query, str]:
    """The query for a line in the app's search box, and a description of how it was read."""
    kind, rest = "text", text
    if prefix := _PREFIX.fullmatch(text):
        kind, rest = {"re": "regex", "id": "ids"}.get(prefix[1], prefix[1]), prefix[2]
    elif len(text) > 2 and text[0] == text[-1] == "/":
        kind, rest = "regex", text[1:-1]
    elif len(text) > 2 and text[0] == text[-1] == '"' and '"' not in text[1:-1]:
        rest = text[1:-1]
    elif _LOOKS_LIKE_EXPRESSION.match(text) or text.strip() in (*FINDING_COUNTS, GROUP_FLAT):
        kind = "where"
    if kind == "where":
        return Query(expression.parse(rest)), "an expression"
    if kind == "ids":
        return Query(ids_term(rest)), "token ids"
    if kind == "text" and rest.islower():
        return Query(term(kind, rest), ignore_case=True), "text, in any case"
    descriptions = {"text": "text", "regex": "a regular expression", "event": "an event type"}
    return Query(term(kind, rest)), descriptions[kind]
