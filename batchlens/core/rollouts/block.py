"""A block of rollouts, whichever trainer stored them. One sample is a block of one row."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np

from batchlens.core.block import BlockColumn, block_of_one
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import REWARD_PARTS
from batchlens.core.endings import LENGTH, STOP, UNKNOWN, is_verl_log, stated_ending
from batchlens.core.ragged import last_of_group
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.loss import TrackReader
from batchlens.core.reading.sample import Reading
from batchlens.core.reading.track import BlockTrack
from batchlens.core.rollouts.texts import PROMPT_FIELDS
from batchlens.core.rollouts.tokens import completion_of, laid_on
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import SpecialTokens, Tokenizer
from batchlens.core.values import Array, as_mapping, is_float, leaves, real_array

TOKEN_VALUES = ("advantage", "logprob", "gap", "kl", "entropy")
# In its newer logs, verl's `uid` is the group's with the numbers of the rollout and of its output.
_VERL_KEY_END = re.compile(r"_\d+_\d+$")
_CLOSING_TAG, _TAG_TOKENS = re.compile(r"</[^<>]+>\s*\Z"), 5
_TOKENS_AFTER_STOP = 2  # A template may end a turn with a line break.


class Rollouts:
    """Its arrays have an entry for each row, unless they say otherwise. What is unknown is NaN."""

    def __init__(
        self,
        reading: BlockReading,
        tokenizer: Tokenizer | None = None,
        tracks: Sequence[BlockTrack] | None = None,
    ) -> None:
        """The tokenizer is only for `endings`. `tracks`: those of all rows, broken ones too."""
        self._tokenizer = tokenizer
        self.block = reading.block if tracks is None else reading.all_rows
        self.convention = reading.convention
        self._reader = TrackReader(self.block, reading.convention, reading.specials)
        self._tracks = reading.tracks if tracks is None else tracks
        self.track = next((t for t in self._tracks if t.trained is not None), None)
        """The track that holds the completion. Rows of text have none."""

    def __len__(self) -> int:
        return len(self.block)

    @cached_property
    def rewards(self) -> Array:
        """A reward that is stored for each token is added up, unless all tokens repeat it."""
        if (column := self._column(Role.REWARD)) is None:
            parts = list(self.reward_parts.values())
            return _sum_of_known(np.array(parts).reshape(len(parts), len(self)))
        rewards = _by_row(np.add, column)
        if (values := self._on_trained_tokens(column)) is not None and self.track is not None:
            low, high = (self._over_tokens(each, values) for each in (np.fmin, np.fmax))
            rewards = np.where((low == high) & (self.track.trained_tokens > 1), low, rewards)
        return rewards

    @cached_property
    def reward_parts(self) -> dict[str, Array]:
        """By name. A log of text has a column for each reward function."""
        if not len(self):
            return {}
        first, block = dict(leaves(self.block.sample(0).fields)), self.block
        paths = [*first, *sorted(set(block.paths() if block.paths else ()) - first.keys())]
        paths = [path for path in paths if self.convention.role_of(path) is None]
        named = {path.partition(".")[2]: path for path in paths if path.startswith(REWARD_PARTS)}
        named = named or {key: key for key in _verl_reward_keys(block.sample(0)) if key in paths}
        if not named and self.convention.task is Task.UNKNOWN:
            named = {path: path for path in paths if any(map(_is_float, block.cells(path)))}
        parts = {name: self._numbers(path) for name, path in named.items()}
        return {name: values for name, values in parts.items() if not np.isnan(values).all()}

    @cached_property
    def advantages(self) -> Array:
        """The mean over the trained tokens, if each has its own."""
        if (column := self._column(Role.ADVANTAGE)) is None:
            return self._unknown
        with np.errstate(all="ignore"):
            if (values := self._on_trained_tokens(column)) is None:
                return np.asarray(_by_row(np.add, column) / column.layout.lengths)
            counts = self._over_tokens(np.add, 1.0 * ~np.isnan(values))
            return np.asarray(self._over_tokens(np.add, values) / counts)

    @cached_property
    def completion(self) -> Array:
        """For each offset of `track`: whether it was generated, or is tool output."""
        if self.track is None:
            return np.zeros(0, np.bool_)
        return completion_of(self.track, self._reader)

    @cached_property
    def tool_output(self) -> Array:
        """For each offset of `track`: whether the mask leaves it out of a trained completion."""
        if (track := self.track) is None:
            return self.completion
        is_trained = np.repeat(track.trained_tokens > 0, track.layout.lengths)
        return np.asarray(self.completion & is_trained & ~track.is_trained)

    @cached_property
    def generated(self) -> Array:
        """How many tokens the model wrote."""
        if (track := self.track) is None:
            return self._unknown
        counted = 1.0 * track.layout.count(np.flatnonzero(self.completion & ~self.tool_output))
        if track.tokens.all():
            return counted
        # TRL trims a rollout whose mask it has cleared. The tap records how long it was.
        stated = self._numbers("completion_length")
        return np.where((track.tokens == 0) & ~np.isnan(stated), stated, counted)

    @cached_property
    def endings(self) -> Array:
        """As the rollout states it or, else, as its last tokens show it."""
        stated = self.stated_endings
        return np.where(stated == UNKNOWN, self._endings_by_tokens(), stated)

    @cached_property
    def stated_endings(self) -> Array:
        path = self.convention.roles.get(Role.FINISH_REASON, "")
        cells = self.block.cells(path) if path else [None] * len(self)
        return np.array([stated_ending(path, cell) for cell in cells], object)

    def _endings_by_tokens(self) -> Array:
        endings, stops = np.full(len(self), UNKNOWN, object), list(self._reader.specials.stops)
        if (track := self.track) is None or self.convention.task is Task.UNKNOWN:
            return endings
        if not stops:
            # verl pads its responses to the limit, and itself counts those that fill it as cut off.
            if self.convention.roles.get(Role.COMPLETION) == "responses":
                endings[track.tokens > 0] = STOP
                endings[track.tokens == track.layout.lengths] = LENGTH
            return endings
        runs = track.layout.runs(self.completion)
        runs = runs[last_of_group(runs.rows)]
        tail = np.maximum(runs.stops[:, None] - 1 - np.arange(_TOKENS_AFTER_STOP + 1), 0)
        is_stop = np.isin(track.ids[tail], stops) & (tail >= runs.starts[:, None])
        is_stop[:, 1:] &= ~track.is_trained[tail[:, :-1]] & ~self.tool_output[tail[:, 1:]]
        has_stopped = is_stop.any(axis=1)
        has_stopped[~has_stopped] = self.stop_otherwise(runs.stops[~has_stopped] - 1)
        # One that has room left and no stop token may have met a stop string that we do not know.
        endings[runs.rows[runs.stops == track.layout.stops[runs.rows]]] = LENGTH
        endings[runs.rows[has_stopped]] = STOP
        return endings

    def stop_otherwise(self, lasts: Array) -> Array:
        """Which of these offsets end a stop string such as `</answer>`, or are the pad token."""
        assert self.track is not None
        ids = self.track.ids
        stops = np.asarray(ids[lasts] == self._reader.specials.pad)
        if self._tokenizer is not None:
            tails = (ids[max(last - _TAG_TOKENS, 0) : last + 1] for last in lasts.tolist())
            texts = map(self._tokenizer.decode, tails)
            stops |= np.array([bool(_CLOSING_TAG.search(text)) for text in texts], np.bool_)
        return stops

    @cached_property
    def steps(self) -> Array:
        path = self.convention.roles.get(Role.STEP)
        return self._unknown if path is None else self._numbers(path)

    @cached_property
    def group_keys(self) -> Array:
        """Equal for the rollouts of one group: the same step, and the same group or else prompt."""
        steps, groups = self._cells(Role.STEP), self._cells(Role.GROUP)
        digests = (
            blake2b(ascii(_plain(step)).encode() + self._group_text(row, group), digest_size=8)
            for row, (step, group) in enumerate(zip(steps, groups, strict=True))
        )
        return np.frombuffer(b"".join(each.digest() for each in digests), "<u8")

    @cached_property
    def _has_verl_keys(self) -> bool:
        return self.convention.roles[Role.GROUP] == "uid" and is_verl_log(self.block.sample(0))

    def _group_text(self, row: int, group: Any) -> bytes:
        if isinstance(group, str) and self._has_verl_keys:
            group = _VERL_KEY_END.sub("", group)
        if group is not None:
            return ascii(_plain(group)).encode()
        if self.convention.task is Task.UNKNOWN or not self._tracks:
            sample = self.block.sample(row)
            prompt = next((sample[name] for name in PROMPT_FIELDS if name in sample), sample.index)
            return ascii(prompt).encode()
        return self.prompt_ids(row).astype(np.int64).tobytes()

    def prompt_ids(self, row: int) -> Array:
        """Without padding."""
        if (first := self._tracks[0]) is not self.track:
            return first.unpadded_ids(row)
        span = first.layout.span(row)
        is_prompt = ~np.logical_or.accumulate(self.completion[span]) & ~first.padding[span]
        return first.ids[span][is_prompt]

    @cached_property
    def gaps(self) -> Array:
        """The largest difference between the sampler's and the trainer's log-probability."""
        gaps = self.token_values("gap")
        return self._unknown if gaps is None else self._over_tokens(np.fmax, np.abs(gaps))

    def token_values(self, name: str) -> Array | None:
        """For each offset of `track`, and NaN where nothing is trained. None if it is not stored.

        `gap` is the trainer's log-probability less the sampler's, and `kl` less the reference's.
        """
        if (track := self.track) is None:
            return None
        if name == "advantage":
            if (column := self._column(Role.ADVANTAGE)) is None:
                return None
            own = self._on_trained_tokens(column)
            shared = np.repeat(self.advantages, track.layout.lengths)
            return np.where(track.is_trained, shared, np.nan) if own is None else own
        if name == "entropy":
            return self._per_token(Role.ENTROPY)
        trainer, sampler = self._per_token(Role.LOGPROBS), self._per_token(Role.SAMPLER_LOGPROBS)
        policy = sampler if trainer is None and name != "gap" else trainer
        if name == "logprob":
            return policy
        other = sampler if name == "gap" else self._per_token(Role.REFERENCE_LOGPROBS)
        with np.errstate(all="ignore"):
            return None if policy is None or other is None else policy - other

    def _per_token(self, role: Role) -> Array | None:
        column = self._column(role)
        return None if column is None else self._on_trained_tokens(column)

    def _on_trained_tokens(self, column: BlockColumn) -> Array | None:
        """None if the column has one value for each row."""
        if (track := self.track) is None or self.convention.task is Task.UNKNOWN:
            return None
        if not column.is_vector:
            return None
        return np.where(track.is_trained, laid_on(track, column, self.convention), np.nan)

    def _over_tokens(self, combine: np.ufunc, values: Array) -> Array:
        assert self.track is not None
        return _by_row(combine, BlockColumn(self.track.layout, values.dtype, lambda: values))

    @property
    def _unknown(self) -> Array:
        return np.full(len(self), np.nan)

    def _cells(self, role: Role) -> Sequence[Any]:
        path = self.convention.roles.get(role)
        return [None] * len(self) if path is None else self.block.cells(path)

    def _column(self, role: Role) -> BlockColumn | None:
        """As floats. It `is_vector` if it has a value for each token."""
        if role not in self.convention.roles or not len(self):
            return None
        rows = list(map(_floats, self._cells(role)))
        is_vector = any(row.size > 1 for row in rows) or role not in (Role.REWARD, Role.ADVANTAGE)
        return BlockColumn.of(rows, is_vector)

    def _numbers(self, path: str) -> Array:
        cells = map(_floats, self.block.cells(path))
        return np.array([cell.item() if cell.size == 1 else np.nan for cell in cells])


@lru_cache(8)
def rollout_of(reading: Reading) -> Rollouts:
    """For a log of text that batchlens has tokenized, its track is the tokenized one."""
    convention, tokenizer = reading.convention, reading.tokenizer
    block = block_of_one(reading.sample, convention.roles.values())
    specials = tokenizer.specials if tokenizer else SpecialTokens()
    tracks = [track.row for track in reading.tracks]
    return Rollouts(BlockReading(block, convention, specials), tokenizer, tracks)


def _verl_reward_keys(sample: Sample) -> list[str]:
    """The fields of a DataProto that its reward function returned beside the score."""
    keys = (as_mapping(sample.get("meta_info")) or {}).get("reward_extra_keys")
    return [key for key in keys if key != "score"] if isinstance(keys, list) else []


def _floats(cell: Any) -> Array:
    if isinstance(cell, list):  # JSON has null for a token without a value.
        return np.array([each if isinstance(each, int | float) else np.nan for each in cell], float)
    array = real_array(cell)
    return np.empty(0) if array is None else array.astype(np.float64).ravel()


def _is_float(cell: Any) -> bool:
    return (array := real_array(cell)) is not None and array.size == 1 and is_float(array)


def _plain(cell: Any) -> Any:
    return cell.ravel().tolist()[0] if isinstance(cell, np.ndarray) and cell.size else cell


def _by_row(combine: np.ufunc, column: BlockColumn) -> Array:
    """Of each row's values that are not NaN. A row that has none gets NaN."""
    known = np.flatnonzero(~np.isnan(column.values))
    counts = column.layout.count(known)
    result = np.full(len(counts), np.nan)
    starts = (np.cumsum(counts) - counts)[counts > 0]
    with np.errstate(all="ignore"):
        result[counts > 0] = combine.reduceat(column.values[known], starts)
    return result


def _sum_of_known(parts: Array) -> Array:
    return np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))
