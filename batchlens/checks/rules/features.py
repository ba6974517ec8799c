"""Pictures, sound and time series."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from batchlens.checks.features.scale import Scale
from batchlens.checks.features.windows import varied_windows
from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_MODEL, NeedsOption, Rule, SplitTallies, Violation
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Bounds
from batchlens.core.block import BlockColumn
from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import IMAGE_TOKENS, is_named
from batchlens.core.model_inputs import Processor
from batchlens.core.placeholders import needs_by_row, needs_of_grid, needs_of_tiles
from batchlens.core.printable import counted
from batchlens.core.sample import Sample
from batchlens.core.values import Array, is_float
from batchlens.speech.sound import START

_DEFAULT_MERGE_SIZE = 2
_WHISPER_RANGE = (-1.6, 2.2)  # Its floor is -1.5, and a clip at full volume stays under 2.
_UNSCALED_PIXELS = (32, 1200)  # The brightest pixel, up to 255 over a standard deviation.
_UNSCALED_SOUND = 200
_USUAL_RANGES = {"unit": (0.0, 1.0), "signed": (-1.0, 1.0)}
_RARE_REPEATS = 0.25
_MIN_TELLING = 8  # Steps that coincide. Each does so by chance less often than the above.


class ImageTokensMismatch(Rule):
    """Image placeholder tokens whose number does not follow from `image_grid_thw`. With `--model`,
    also from the tiles in `pixel_values`, for LLaVA, Gemma 3, PaliGemma, Idefics3, SmolVLM,
    InternVL, BLIP-2 and InstructBLIP.

    Why: The model cannot put the image's features in their place, and raises.

    Fix: Truncation is the usual cause: raise the maximum length, or lower the images' size.

    Quiet: One placeholder for each image, which some models expand themselves.
    """

    name = "image-tokens-mismatch"
    severity = "error"
    message = "The image placeholders do not match the images."

    def _placeholder(self, setting: Setting) -> int | None:
        named = (setting.specials.added.get(text) for text in IMAGE_TOKENS)
        configured = setting.model and setting.model.image_token
        return configured or next((token for token in named if token is not None), None)

    def lacks(self, setting: Setting) -> str | None:
        roles, model = setting.convention.roles, setting.model
        has_grid = Role.IMAGE_GRID in roles
        if Role.INPUT not in roles or not (has_grid or "pixel" in roles.get(Role.FEATURES, "")):
            return "needs token ids and images"
        if not has_grid and not (model and model.tiles):
            return "does not know this model's tokens for an image" if model else NEEDS_MODEL
        if self._placeholder(setting) is None:
            return NeedsOption("needs a tokenizer or --model that has an image token")
        return None

    def look(self, block: Inspection) -> None:
        batch, notes = None, {}
        for row, sample in enumerate(block.reading.block.samples()):
            if sample.batch is None or sample.batch is not batch:
                batch = sample.batch
                notes = self._wrong_rows(block.setting, sample)
            if note := notes.get(sample.row if batch else 0):
                last = self._positions(block.setting, sample)[-1:].tolist() or None
                block.flag_rows(self.name, [row], block.convention.roles[Role.INPUT], last, note)

    def _positions(self, setting: Setting, sample: Sample) -> Array:
        ids = sample[setting.convention.roles[Role.INPUT]]
        return np.flatnonzero(np.ravel(ids) == self._placeholder(setting))

    def _wrong_rows(self, setting: Setting, sample: Sample) -> dict[int, str]:
        """Notes by row, for the sample's whole batch, which may list its images together."""
        roles, model, batch = setting.convention.roles, setting.model, sample.batch
        path = roles.get(Role.IMAGE_GRID) or roles[Role.FEATURES]
        rows = [batch.row(n) for n in range(batch.size)] if batch else [sample]
        stored = [each.get(path) for each in (rows[:1] if batch and path in batch.shared else rows)]
        if Role.IMAGE_GRID not in roles and model and model.tiles:
            pictures = [needs_of_tiles(pixels, model.tiles) for pixels in stored]
        else:
            merge = (model and model.merge) or _DEFAULT_MERGE_SIZE
            pictures = [needs_of_grid(grid, merge) for grid in stored]
        counts = np.array([len(self._positions(setting, each)) for each in rows])
        total, needed = int(counts.sum()), sum(int(each.sum()) for each in pictures)
        if total in (needed, sum(map(len, pictures))):
            return {}
        if (needs := needs_by_row(counts, pictures)) is None:
            return {0: f"its batch has {total:,}, and {path} needs {needed:,}"}
        wrong = np.flatnonzero(counts != needs).tolist()
        return {row: f"it has {counts[row]:,}, and {path} needs {needs[row]:,}" for row in wrong}


class FeatureScale(Rule):
    """Pictures or sound on a scale that the model's processor does not give. Without `--model`, it
    finds pictures that were rescaled twice or never, and sound on the scale of 16-bit integers.

    Why: Nothing raises. The pretrained layers get input unlike any that they have seen, and
    inference, which uses the processor, gives them something else again.

    Fix: Hand the model's own processor pictures from 0 to 255 and sound from -1 to 1, and scale
    nothing yourself. For pictures that are already from 0 to 1, pass `do_rescale=False`.

    Quiet: Integers before a collator, and a few dark pictures, quiet clips or noisy augmentations.
    """

    name = "feature-scale"
    severity = "warning"
    unless = ("non-finite", "mel-shape", "silent-audio")
    collator_can_fix = True
    seen, bounds = f"{name}/seen", f"{name}/bounds"

    def lacks(self, setting: Setting) -> str | None:
        return None if Role.FEATURES in setting.convention.roles else "needs pictures or sound"

    def look(self, block: Inspection) -> None:
        if (column := block.field(Role.FEATURES)) is None or not len((scale := Scale(column)).rows):
            return
        path = block.convention.roles[Role.FEATURES]
        block.tally.add(self.seen, int(np.count_nonzero(scale.low < scale.high)))
        block.tally.add(self.bounds, Bounds(float(scale.low.min()), float(scale.high.max())))
        signs = _picture_signs if "pixel" in path else _sound_signs
        for kind, is_shown in signs(block.setting, column, scale).items():
            at = np.flatnonzero(is_shown & (scale.low < scale.high))
            ranges = [f"about {scale.low[n]:.4g} to {scale.high[n]:.4g}" for n in at[:1]]
            note = f"{path} is {ranges[0]}" if ranges else ""
            block.flag_rows(f"{self.name}/{kind}", scale.rows[at], path, note=note)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        whole, model = tallies.whole, tallies.setting.model
        pixels = model and model.processor and model.processor.pixels
        its = f"the processor of {model.name}" if model else "its processor"
        gives = f"{its} gives {pixels[0]:.3g} to {pixels[1]:.3g}" if pixels else ""
        # For each sign: the share of the rows that must show it, and what it then means.
        meanings = {
            "twice": (0.2, "The pictures are all but black, as if divided by 255 twice."),
            "unscaled": (0.2, "The pictures were not divided by 255."),
            "outside": (0.5, f"The pictures are on another scale: {gives}."),
            "unit": (0.95, f"The pictures are from 0 to 1, and {gives}."),
            "signed": (0.95, f"The pictures are from -1 to 1, and {gives}."),
            "pcm": (0.2, "The sound is on the scale of 16-bit integers, and not from -1 to 1."),
            "raw": (0.5, f"The sound is not normalized, and {its} normalizes it."),
            "normalized": (0.5, f"The sound is normalized, and {its} leaves it from -1 to 1."),
            "mel": (0.5, "The features are outside the range of Whisper's, -1.5 to 2."),
        }
        for kind, (share, message) in meanings.items():
            key = f"{self.name}/{kind}"
            if whole.hits(key).count <= share * whole.number(self.seen):
                continue
            # Pictures of low contrast lie inside such a range too, but do not reach its ends.
            reached = (whole[self.bounds].low, whole[self.bounds].high)
            if kind in _USUAL_RANGES and not np.allclose(reached, _USUAL_RANGES[kind], atol=0.05):
                continue
            if hits := tallies.found.hits(key):
                yield Violation(message, hits)
            return


def _processor(setting: Setting) -> Processor:
    return (setting.model and setting.model.processor) or Processor()


def _picture_signs(setting: Setting, column: BlockColumn, scale: Scale) -> dict[str, Array]:
    expected = _processor(setting).pixels
    if not is_float(column) and not (expected and setting.stage == "batch"):
        return {}
    signs = {"twice": scale.is_squeezed}
    least, most = _UNSCALED_PIXELS
    if expected is None or expected[1] < least:
        signs["unscaled"] = (scale.high > least) & (scale.high < most) & (scale.low > -least)
    if expected is None:
        return signs
    low, high = expected
    slack = (high - low) / 8  # Resizing overshoots at sharp edges.
    signs["outside"] = ~scale.within(min(low, 0) - slack, high + slack)
    for kind, (usual_low, usual_high) in _USUAL_RANGES.items():
        if low < usual_low - slack or high > usual_high + slack:
            signs[kind] = scale.within(usual_low - 0.01, usual_high + 0.01)
    return signs


def _sound_signs(setting: Setting, column: BlockColumn, scale: Scale) -> dict[str, Array]:
    if not column.is_vector:
        is_whisper = setting.model.mel if setting.model else START in setting.specials.added
        return {"mel": ~scale.within(*_WHISPER_RANGE)} if is_whisper else {}
    normalizes = _processor(setting).normalizes_sound
    is_sound = is_named(setting.convention.roles[Role.FEATURES], "input_values")
    if not (is_sound or normalizes is not None) or not (
        is_float(column) or setting.stage == "batch"
    ):
        return {}
    signs = {"pcm": scale.peak > _UNSCALED_SOUND}
    if normalizes:
        signs["raw"] = (scale.deviation < 0.4) & (scale.peak <= 1)
    elif normalizes is not None:
        signs["normalized"] = (scale.deviation > 0.5) & (scale.peak > 2)
    return signs


class TargetInInput(Rule):
    """A forecast window that overlaps its own history: `future_values` start inside `past_values`.

    Why: The model is scored on steps that it is given. Validation looks excellent, and each real
    forecast comes that many steps late.

    Fix: Start the future at the step after the past's last: `series[t - context : t]` and
    `series[t : t + horizon]`.

    Quiet: Series that are constant, periodic or mostly one value, and steps that repeat by chance.
    """

    name = "target-in-input"
    severity = "error"
    collator_can_fix = True
    varied, lags = f"{name}/varied", f"{name}/lags"

    def lacks(self, setting: Setting) -> str | None:
        has_both = setting.convention.roles.keys() >= {Role.PAST, Role.FUTURE}
        return None if has_both else "needs forecast windows"

    def look(self, block: Inspection) -> None:
        if block.field(Role.PAST) is None or block.field(Role.FUTURE) is None:
            return
        past, future = (block.convention.roles[role] for role in (Role.PAST, Role.FUTURE))
        for windows in varied_windows(block.reading.block, past, future):
            block.tally.add(self.varied, len(windows.rows))
            for lag in windows.likely_lags():
                found = windows.only(windows.overlap(lag))
                telling = int(np.count_nonzero(found.repeats(lag) < _RARE_REPEATS))
                steps = min(lag, found.future.shape[1])
                block.tally.add(self.lags, Counter({lag: telling * steps}))
                start = found.past.shape[1] - lag
                note = f"{future}[:{steps}] is {past}[{start}:{start + steps}]"
                block.flag_rows(f"{self.name}/{lag}", found.rows, future, note=note)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        whole = tallies.whole
        evidence, varied = whole.counter(self.lags), whole.number(self.varied)
        for lag in sorted(evidence, key=lambda lag: (-evidence[lag], lag)):
            key = f"{self.name}/{lag}"
            if whole.hits(key).count >= 0.9 * varied and evidence[lag] >= max(
                _MIN_TELLING, varied / 10
            ):
                if hits := tallies.found.hits(key):
                    yield Violation(f"The future starts {counted(lag, 'step')} too early.", hits)
                return
