"""One token a row: its position, id, piece and label, and every other per-token field."""

from __future__ import annotations

import numpy as np

from batchlens.core.conventions.convention import MaskOn, Role, Task
from batchlens.core.conventions.roles import LABEL_ROLES, TOKEN_ROLES, role_vector
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.tokenizer import undecodable
from batchlens.core.values import Array, is_float, leaves, vector
from batchlens.views.note import Note, Tone

_SIDES = ("prompt", "completion", "chosen", "rejected")
_HAVE_OWN_COLUMN = {*TOKEN_ROLES, *LABEL_ROLES} - {Role.DECODER_INPUT}


class TokenTable:
    TEXT_COLUMNS = ("piece", "label piece")

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._extra_fields = [_per_token_fields(reading, track) for track in reading.tracks]
        self._labelled = any(track.targets is not None for track in reading.tracks)
        names = dict.fromkeys(name for fields in self._extra_fields for name in fields)
        self._extra_columns = list(names)
        labels = ["label", "label piece"] if self._labelled else []
        self.columns = ["pos", "id", "piece", *labels, *names]

    def digits(self, column: str) -> int:
        """The characters that the widest value of a column of numbers needs."""
        tracks = self._reading.tracks
        if column in self._extra_columns:
            arrays = [fields[column] for fields in self._extra_fields if column in fields]
        else:
            arrays = [t.ids if column == "id" or t.labels is None else t.labels for t in tracks]
        arrays = [array for array in arrays if len(array)]
        if any(map(is_float, arrays)):
            return max(len(str(value)) for a in arrays for value in a[:: len(a) // 512 + 1])
        return max((len(str(int(end))) for a in arrays for end in (a.min(), a.max())), default=1)

    def rows(self, number: int, start: int, stop: int) -> list[list[Note]]:
        track, fields = self._reading.tracks[number], self._extra_fields[number]
        rows = []
        for position in range(start, min(stop, len(track))):
            token, stored = int(track.ids[position]), position < len(track.stored)
            tone: Tone = "muted" if track.padding[position] else "text"
            row = [
                Note(str(position), "muted"),
                Note(str(token) if stored else "", tone),
                Note(self._piece(token), "trained" if track.trained[position] else tone),
                *(self._label(track, position) if self._labelled else ()),
            ]
            for name in self._extra_columns:
                values = fields.get(name, ())
                at = position - len(track.stored) + len(values)
                value = values[at] if 0 <= at < len(values) else ""
                row.append(Note(str(value), "text" if value else "muted"))
            rows.append(row)
        return rows

    def _piece(self, token: int) -> str:
        tokenizer = self._reading.tokenizer
        if tokenizer is None or token == self._reading.convention.ignore:
            return ""
        return tokenizer.piece(token) or undecodable(token)

    def _label(self, track: Track, position: int) -> list[Note]:
        if track.labels is None or position >= len(track.labels):
            return [Note(""), Note("")]
        convention, label = self._reading.convention, int(track.labels[position])
        predicted = position + convention.shifted
        tone: Tone = "trained" if predicted < len(track) and track.trained[predicted] else "muted"
        tagged = convention.task is Task.TAGGING and label != convention.ignore
        piece = convention.class_name(label) if tagged else self._piece(label)
        return [Note(str(label), tone), Note(piece, tone)]


def _per_token_fields(reading: Reading, track: Track) -> dict[str, Array]:
    """The fields of the track's length, except those that are named after another track.

    Those that are as narrow as its loss mask count too. They end with the row.
    """
    fields, length = {}, len(track.stored)
    mask = role_vector(reading.sample, reading.convention, Role.LOSS_MASK)
    is_narrow = reading.convention.mask_on in (MaskOn.PREDICTING, MaskOn.RESPONSE)
    widths = (length, min(len(mask), length)) if is_narrow and mask is not None else (length,)
    for path, value in leaves(reading.sample.fields):
        values, role = vector(value), reading.convention.role_of(path)
        if values is None or len(values) not in widths or role in _HAVE_OWN_COLUMN:
            continue
        side = next((s for s in _SIDES if s in path and reading.track(s) is not None), None)
        of_target = "decoder" in path or role is Role.LOSS_MASK
        if side is not None:
            belongs, path = side == track.name, path.replace(side, "").strip("._")
        else:
            belongs = reading.track("target") is None or of_target == (track.name == "target")
        if belongs:
            fields[path] = values.astype("int8") if values.dtype == bool else values
    if (scores := reading.scores) is not None:
        losses, start = np.zeros(reading.length), reading.offsets[reading.tracks.index(track)]
        losses[scores.positions] = scores.losses
        fields["loss"] = losses[start : start + length].round(2)
    return fields
