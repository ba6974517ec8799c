"""One token a row: its position, id, piece and label, and every other per-token field."""

from __future__ import annotations

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import TOKEN_ROLES, vector
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.tokenizer import undecodable
from batchlens.core.values import Array, is_float, leaves
from batchlens.views.tensor_stats import Note, Tone

_SIDES = ("prompt", "completion", "chosen", "rejected")
_NOT_COLUMNS = {*TOKEN_ROLES, Role.LABELS, Role.CHOSEN_LABELS, Role.REJECTED_LABELS} - {
    Role.DECODER_INPUT
}


class TokenTable:
    TEXT_COLUMNS = ("piece", "label piece")

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._others = [_per_token_fields(reading, track) for track in reading.tracks]
        self._labelled = any(track.targets is not None for track in reading.tracks)
        names = dict.fromkeys(name for fields in self._others for name in fields)
        self._other_names = list(names)
        labels = ["label", "label piece"] if self._labelled else []
        self.columns = ["pos", "id", "piece", *labels, *names]

    def digits(self, column: str) -> int:
        """The cells that the widest value of a column of numbers takes."""
        tracks = self._reading.tracks
        if column in self._other_names:
            arrays = [fields[column] for fields in self._others if column in fields]
        else:
            arrays = [t.ids if column == "id" or t.labels is None else t.labels for t in tracks]
        arrays = [array for array in arrays if len(array)]
        if any(map(is_float, arrays)):
            return max(
                len(str(value)) for array in arrays for value in array[:: len(array) // 512 + 1]
            )
        return max((len(str(int(end))) for a in arrays for end in (a.min(), a.max())), default=1)

    def rows(self, number: int, start: int, stop: int) -> list[list[Note]]:
        track, others = self._reading.tracks[number], self._others[number]
        rows = []
        for place in range(start, min(stop, len(track))):
            token, stored = int(track.ids[place]), place < len(track.stored)
            tone: Tone = "muted" if track.padding[place] else "text"
            row = [
                Note(str(place), "muted"),
                Note(str(token) if stored else "", tone),
                Note(self._piece(token), "trained" if track.trained[place] else tone),
                *(self._label(track, place) if self._labelled else ()),
            ]
            for name in self._other_names:
                value = others[name][place] if name in others and stored else ""
                row.append(Note(str(value), "text" if value else "muted"))
            rows.append(row)
        return rows

    def _piece(self, token: int) -> str:
        tokenizer = self._reading.tokenizer
        if tokenizer is None or token == self._reading.convention.ignore:
            return ""
        return tokenizer.piece(token) or undecodable(token)

    def _label(self, track: Track, place: int) -> list[Note]:
        if track.labels is None or place >= len(track.labels):
            return [Note(""), Note("")]
        convention, label = self._reading.convention, int(track.labels[place])
        predicted = place + convention.shifted
        tone: Tone = "trained" if predicted < len(track) and track.trained[predicted] else "muted"
        tagged = convention.task is Task.TAGGING and label != convention.ignore
        piece = convention.class_name(label) if tagged else self._piece(label)
        return [Note(str(label), tone), Note(piece, tone)]


def _per_token_fields(reading: Reading, track: Track) -> dict[str, Array]:
    """The fields of the track's length, less those whose name gives them to another track."""
    fields = {}
    for path, value in leaves(reading.sample.fields) if track.path else ():
        values, role = vector(value), reading.convention.role_of(path)
        if values is None or len(values) != len(track.stored) or role in _NOT_COLUMNS:
            continue
        side = next((s for s in _SIDES if s in path and reading.track(s) is not None), None)
        of_target = "decoder" in path or role is Role.LOSS_MASK
        if side is not None:
            belongs, path = side == track.name, path.replace(side, "").strip("._")
        else:
            belongs = reading.track("target") is None or of_target == (track.name == "target")
        if belongs:
            fields[path] = values.astype("int8") if values.dtype == bool else values
    return fields
