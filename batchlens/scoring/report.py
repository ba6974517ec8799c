"""What `score` prints: the summary as lines, and everything as JSON."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchlens.core.coverage import first_names
from batchlens.core.printable import counted, shortened, visible
from batchlens.core.token_scores import TokenScores
from batchlens.core.tokenizer import Tokenizer
from batchlens.scoring.folder import ScoreTable
from batchlens.scoring.groups import Group
from batchlens.scoring.standouts import Standout, mean_loss, quoted

Line: TypeAlias = list[tuple[str, str]]

_HARDEST = 5
_MAX_GROUPS = 20
_VALUE_CELLS = 32
_BAR_CELLS = 16
_LISTED_INDICES = 8


class ScoreReport(NamedTuple):
    table: ScoreTable
    groups: Mapping[str, Sequence[Group]]
    standouts: Sequence[Standout]
    tokens: Mapping[int, TokenScores] | None
    """By index, if each token's loss was asked for."""
    tokenizer: Tokenizer | None

    @property
    def hardest(self) -> ScoreTable:
        table = self.table.take(self.table.trained > 0)
        return table.take(np.argsort(-table.hardness, kind="stable")[:_HARDEST])

    def as_json(self) -> dict[str, Any]:
        table = self.table
        samples = [
            {"index": index, "loss": loss if trained else None, "trained": trained}
            for index, loss, trained in zip(*(c.tolist() for c in table[:3]), strict=True)
        ]
        for sample in samples:
            if self.tokens is not None:
                sample["tokens"] = tokens_json(self.tokens[sample["index"]], self.tokenizer)
        return {
            "loss": mean_loss(table) if table.trained.any() else None,
            "trained": int(table.trained.sum()),
            "by": {name: [g._asdict() for g in groups] for name, groups in self.groups.items()},
            "standouts": [each._asdict() | {"indices": [*each.indices]} for each in self.standouts],
            "samples": samples,
        }

    def lines(self, previews: Mapping[int, str], width: int) -> Iterator[Line]:
        """`previews` has the first words of the `hardest`."""
        yield from self._overview()
        if len((hardest := self.hardest).indices) > 1:
            digits = len(str(hardest.indices.max())) + 1
            yield from ([], [("Hardest".ljust(digits + 3), "heading"), (" loss trained", "muted")])
            for index, loss, trained in zip(*hardest[:3], strict=True):
                start = f"  {f'#{index}':<{max(digits, 4)}} {loss:5.2f} {trained:>7,}  "
                preview = shortened(visible(previews.get(index, "")), width - len(start))
                yield [(start, ""), (preview, "muted")]
        for name, groups in self.groups.items():
            yield from ([], *_group_lines(name, groups))
        if self.standouts:
            yield from ([], [("Stands out", "heading")])
        for each in self.standouts:
            yield from _standout_lines(each, width)
        for index, scores in sorted((self.tokens or {}).items()):
            yield from ([], *_token_lines(index, scores, self.tokenizer))

    def _overview(self) -> Iterator[Line]:
        table = self.table
        if not len(losses := table.losses[np.isfinite(table.losses)]):
            return
        tokens = counted(table.trained[np.isfinite(table.losses)].sum(), "trained token")
        yield [(f"Loss {mean_loss(table):.3f}", "heading"), (f" over {tokens}", "")]
        if len(losses) > 1:
            names = ("lowest", "median", "95th percentile", "highest")
            values = zip(names, np.percentile(losses, [0, 50, 95, 100]), strict=True)
            yield [("By sample: " + ", ".join(f"{n} {v:.2f}" for n, v in values), "muted")]


def tokens_json(scores: TokenScores, tokenizer: Tokenizer | None) -> list[dict[str, Any]]:
    def spelled(token: int) -> dict[str, Any]:
        return {"id": token, "text": tokenizer.spelling(token) if tokenizer else None}

    return [
        {
            "position": position,
            **spelled(token),
            "loss": loss,
            "expected": [
                spelled(guess) | {"probability": probability}
                for guess, probability in zip(guesses, probabilities, strict=True)
            ],
        }
        for position, token, loss, guesses, probabilities in _rows(scores)
    ]


def _rows(scores: TokenScores) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.tolist() for column in scores), strict=True)


def _token_lines(index: int, scores: TokenScores, tokenizer: Tokenizer | None) -> Iterator[Line]:
    yield [(f"Sample {index}", "focus")]
    yield [(f"  {'pos':>5} {'loss':>6}  {'token':<18} expected", "muted")]
    for position, token, loss, guesses, probabilities in _rows(scores):
        pairs = zip(guesses, probabilities, strict=True)
        expected = ", ".join(f"{quoted(guess, tokenizer)} {share:.0%}" for guess, share in pairs)
        start = f"  {position:>5} {loss:>6.2f}  {visible(quoted(token, tokenizer)):<18} "
        yield [(start, ""), (visible(expected), "muted")]


def _group_lines(name: str, groups: Sequence[Group]) -> Iterator[Line]:
    shown, title = groups[:_MAX_GROUPS], f"By {visible(name)}"
    labels = ["(none)" if g.value is None else visible(str(g.value)) or '""' for g in shown]
    labels = [f"  {shortened(label, _VALUE_CELLS)}" for label in labels]
    cells = max(map(len, [title, *labels]))
    highest = max((group.loss for group in shown), default=0) or 1
    yield [(title.ljust(cells), "heading"), ("   loss  samples    trained", "muted")]
    for label, group in zip(labels, shown, strict=True):
        numbers = f"{group.loss:>7.2f}{group.samples:>9,}{group.trained:>11,}  "
        bar = "━" * round(_BAR_CELLS * group.loss / highest)
        yield [(label.ljust(cells) + numbers, ""), (bar, "share")]
    if rest := len(groups) - len(shown):
        yield [(f"  and {rest:,} more, which --json lists", "muted")]


def _standout_lines(standout: Standout, width: int) -> Iterator[Line]:
    names = [f"#{index}" for index in standout.indices[:_LISTED_INDICES]]
    listed = first_names(names, len(standout.indices), _LISTED_INDICES)
    for text, role, start in (
        (standout.message, "warning", "  ! "),
        (listed, "", "    "),
        (standout.hint, "muted", "    "),
    ):
        rows = textwrap.wrap(visible(text), width, initial_indent=start, subsequent_indent="    ")
        yield from ([(row, role)] for row in rows)
