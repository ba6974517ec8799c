"""RL rollouts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rollouts.cuts import cut_share
from batchlens.checks.rollouts.flat_groups import NEARLY_ALL, constant_rewards, dead_stretch
from batchlens.checks.rollouts.rewards import SplitRewards, record_rewards, rollouts_of
from batchlens.checks.rule import NEEDS_LOSS, NEEDS_TOKENIZER, Rule, SplitTallies, Violation
from batchlens.checks.rules.turns import turns_of
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Hits
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.printable import counted, percent
from batchlens.core.ragged import RowLayout, is_in
from batchlens.core.values import Array

_NEEDS_ROLLOUTS = "needs RL rollouts"
_TOOL_SPEAKERS = ("tool", "ipython", "observation", "function", "environment")
_CLOSING_TOKENS = 2  # A turn's stop and line break, which trainers mask either way.
# In nats. Two kernels in bf16 differ by about 0.01 a token, and by 1 or more on a rare one.
_FAR, _VERY_FAR, _HIGH_MEAN = 1.0, 4.0, 0.2
_MIN_FAR_TOKENS, _MIN_FAR_SHARE, _MIN_TOKENS_FOR_MEAN = 3, 0.05, 16
_MAX_OUTLIER_SHARE = 1e-4
_EXPLAINED = 0.25  # A cause must leave no more than this share of a rollout's gap.


class NoAdvantage(Rule):
    """A batch, a run or a stretch of its steps in which nearly every group has equal rewards. It
    names the parts of the reward that are constant.

    Why: An advantage is a reward less its group's mean. Such a group gives no gradient, and since
    the loss is near 0 anyway, the run looks normal.

    Fix: Read a few rollouts beside their rewards. Check that the reward function can parse the
    answers, that they are not cut off, and that the prompts are neither too hard nor too easy.

    Quiet: Equal rewards with advantages from a critic or from the whole batch. Under nine groups in
    ten, or fewer than four, are a note that gives their share.
    """

    name = "no-advantage"
    severity = "warning"

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.convention.rollouts else _NEEDS_ROLLOUTS

    def look(self, block: Inspection) -> None:
        record_rewards(block)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        # The samples on screen are only a part of their groups.
        if tallies.found is not tallies.whole or not (split := SplitRewards.of(tallies.whole)):
            return
        stretch = dead_stretch(split)
        groups, flat, steps = stretch or (split.is_compared, split.groups.is_flat, "")
        if not flat.any():
            return
        rows, count, total = flat[split.groups.members], int(flat.sum()), int(groups.sum())
        share = f"{count:,} of {counted(total, 'group')} ({percent(count / total)})"
        verb = "teaches" if count == 1 else "teach"
        sentences = [f"{steps}, {share} {verb} nothing." if steps else f"{share} {verb} nothing."]
        fact, fix = _evidence(split, flat, tallies)
        if stretch is None:
            fix = "Some such groups are normal. If their share grows, train on other prompts."
        sentences += [fact, constant_rewards(split, flat if stretch else groups)]
        hits = Hits.of(split.indices[rows], None, None, "", tallies.max_listed)
        yield Violation(" ".join(filter(None, sentences)), hits, None if stretch else "info", fix)


def _evidence(split: SplitRewards, flat: Array, tallies: SplitTallies) -> tuple[str, str | None]:
    """What the groups that teach nothing have in common, and the fix if that is a cause."""
    rows = flat[split.groups.members]
    if split.vary(split.rewards)[flat].mean() >= NEARLY_ALL:
        fix = "Check the groups and the mask from which the advantages are computed."
        return "Their advantages are 0, although their rewards differ.", fix
    if Role.GROUP in tallies.setting.convention.roles and split.groups.size.max() == 1:
        fix = "Sample several rollouts of each prompt, and give them one group."
        return "Each has only one rollout, whose advantage is 0.", fix
    if np.isnan(split.rewards[rows]).all() or split.groups.size[flat].min() == 1:
        fact = "Their advantages are all 0"
    else:
        fact = "The rewards within each are equal"
    if cut_share(tallies) == 1:
        fix = "Raise the most tokens that the sampler may generate, so that answers can be scored."
        return f"{fact}, and every rollout is cut off.", fix
    has_texts = split.count(~np.isnan(split.texts)) > 1
    if (has_texts & ~split.vary(split.texts))[flat].mean() >= NEARLY_ALL:
        fix = "Sample at a temperature above 0, and with another seed for each rollout."
        return f"{fact}, and a group's rollouts are the same text.", fix
    return f"{fact}.", None


class ToolSupervised(Rule):
    """A rollout that trains on what a tool returned, or on a user turn that the environment wrote.

    Why: The model did not sample these tokens, so their gradient is wrong, and it learns to make up
    the results.

    Fix: Set the mask to 0 on every token that the model did not generate: `tool_mask` in TRL,
    `response_mask` in verl, `action_mask` in OpenRLHF, and `loss_mask` in slime and prime-rl.

    Quiet: A result that the model made up without ending its turn. Results that are not a turn of
    the chat template cannot be told from the answer.
    """

    name = "tool-supervised"
    severity = "warning"
    unless = ("bad-label", "label-shift", "mask-misaligned")
    by_user = f"{name}/user"

    def lacks(self, setting: Setting) -> str | None:
        if not setting.convention.rollouts:
            return _NEEDS_ROLLOUTS
        if not setting.has_loss:
            return NEEDS_LOSS
        return None if setting.tokenizer else NEEDS_TOKENIZER

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            turns, runs = block.cached(turns_of, track), track.trained_runs
            bodies = turns.bodies
            ends = np.minimum(np.maximum(turns.stops - _CLOSING_TOKENS, bodies + 1), turns.stops)
            is_trained = 2 * runs.overlap(bodies, ends) > ends - bodies
            # Generation ends on a stop token, so the model did not write what follows one.
            before = track.ids_at(turns.starts[:, None] - np.arange(_CLOSING_TOKENS + 1))
            is_trained &= is_in(before, block.setting.stops).any(axis=1)
            is_tool = turns.spoken_by(*_TOOL_SPEAKERS)
            block.flag_tokens(self.name, track, bodies[is_trained & is_tool], label=True)
            if block.convention.task is Task.COMPLETION:  # Else `prompt-supervised` finds it.
                block.skip_flagged(self.name)
                is_user = turns.spoken_by("user")
                block.flag_tokens(self.by_user, track, bodies[is_trained & is_user], label=True)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := tallies.found.hits(self.name):
            yield Violation("A tool's result is trained.", hits)
        if hits := tallies.found.hits(self.by_user):
            yield Violation("A user turn inside the completion is trained.", hits)


class LogprobMismatch(Rule):
    """A rollout on which the sampler's and the trainer's log-probabilities differ by far more than
    noise: by 1 or more on a twentieth of its tokens, by 0.2 on average, or by 4 on any one.

    Why: The rollout is then not from the policy that is trained. Importance ratios explode or are
    clipped, and runs collapse.

    Fix: Check that both see the same ids, weights, temperature and precision. Train on the ids that
    were sampled, and do not tokenize their text again.

    Quiet: Masked tokens, and NaN where the sampler gave none. Lone tokens are a note while they are
    under one in 10,000.
    """

    name = "logprob-mismatch"
    severity = "warning"
    unless = (ToolSupervised.name, ToolSupervised.by_user, "padding-supervised", "mask-misaligned")
    lone, counts = f"{name}/lone", f"{name}/counts"

    def lacks(self, setting: Setting) -> str | None:
        if not setting.convention.rollouts:
            return _NEEDS_ROLLOUTS
        has_both = setting.convention.roles.keys() >= {Role.LOGPROBS, Role.SAMPLER_LOGPROBS}
        return None if has_both else "needs the sampler's and the trainer's log-probabilities"

    def look(self, block: Inspection) -> None:
        rollouts = block.cached(rollouts_of)
        if (track := rollouts.track) is None or (gaps := rollouts.token_values("gap")) is None:
            return
        layout, sizes = track.layout, np.abs(gaps)
        compared = layout.count(np.flatnonzero(~np.isnan(gaps)))
        far = layout.count(np.flatnonzero(sizes >= _FAR))
        outliers = layout.count(np.flatnonzero(sizes >= _VERY_FAR))
        # One token must not make the mean.
        is_high = _sums(layout, np.minimum(sizes, _FAR)) >= _HIGH_MEAN * compared
        differs = (far >= _MIN_FAR_TOKENS) & (far >= _MIN_FAR_SHARE * compared)
        differs |= is_high & (compared >= _MIN_TOKENS_FOR_MEAN)
        is_lone = (outliers > 0) & ~differs
        counts = Counter(compared=int(compared.sum()), outliers=int(outliers[is_lone].sum()))
        block.tally.add(self.counts, counts)
        if not (differs | is_lone).any():
            return
        trainer = rollouts.token_values("logprob")
        assert trainer is not None
        sampler = trainer - gaps
        least = np.where(is_lone, _VERY_FAR, np.minimum(rollouts.gaps, _FAR))
        firsts = layout.first_in_each_row(sizes >= np.repeat(least, layout.lengths))
        for key, rows in ((self.name, differs), (self.lone, is_lone)):
            at = firsts[rows[layout.rows_of(firsts)]]

            def note(number: int, at: Array = at) -> str:
                theirs, ours = sampler[at[number]], trainer[at[number]]
                return f"the sampler has {theirs:.2f}, and the trainer {ours:.2f}"

            block.flag_tokens(key, track, at, note)
        for cause, rows in _causes(layout, trainer, sampler).items():
            block.flag_rows(f"{self.name}/{cause}", np.flatnonzero(rows & differs))

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        hits, lone = tallies.found.hits(self.name), tallies.found.hits(self.lone)
        counts, flagged = tallies.whole.counter(self.counts), tallies.whole.hits(self.name).count
        if counts["outliers"] > _MAX_OUTLIER_SHARE * counts["compared"]:
            hits, lone = hits + lone, Hits()
        message = "The sampler's and the trainer's log-probabilities disagree"
        if hits:
            shown = (
                each
                for cause, each in _CAUSES.items()
                if tallies.whole.hits(f"{self.name}/{cause}").count >= max(NEARLY_ALL * flagged, 1)
            )
            fact, fix = next(shown, ("", None))
            yield Violation(f"{message}{fact}.", hits, fix=fix)
        if lone:
            yield Violation(f"{message} on a lone token.", lone, "info")


_ALIGN = "Store both for the same tokens: the one that is predicted, or the one before it."
_CAUSES = {
    "zeros": (
        ": the sampler's are all 0",
        "Ask the sampler for log-probabilities, and take them before greedy or top-k filtering.",
    ),
    "late": (": the sampler's are one token late", _ALIGN),
    "early": (": the sampler's are one token early", _ALIGN),
}


def _causes(layout: RowLayout, trainer: Array, sampler: Array) -> dict[str, Array]:
    """For each of `_CAUSES`, the rows that show it."""

    def mean_gap(shift: int) -> Array:
        sizes = np.abs(trainer - np.roll(sampler, -shift))
        return np.asarray(_sums(layout, sizes) / layout.count(np.flatnonzero(~np.isnan(sizes))))

    small = _EXPLAINED * mean_gap(0)
    is_zero = _sums(layout, np.abs(sampler)) == 0
    return {"zeros": is_zero, "late": mean_gap(1) < small, "early": mean_gap(-1) < small}


def _sums(layout: RowLayout, values: Array) -> Array:
    """For each row, of the values that are not NaN."""
    known = np.flatnonzero(~np.isnan(values))
    return np.bincount(layout.rows_of(known), values[known], len(layout))
