"""Choose a split's layout from a handful of its samples, and apply the user's flags to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from batchlens.core.conventions.convention import (
    NAMED_CONVENTIONS,
    Convention,
    MaskOn,
    Overrides,
    Rationale,
    Role,
    Task,
)
from batchlens.core.conventions.roles import role_vector, token_vector
from batchlens.core.detection.evidence import Candidate, Evidence
from batchlens.core.detection.fields import Fields
from batchlens.core.detection.labels import by_labels
from batchlens.core.detection.layouts import LAYOUTS, Layout
from batchlens.core.detection.rollouts import has_rl_fields, with_rollout_roles
from batchlens.core.detection.tokens import token_evidence
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer

_NO_EVIDENCE = "integers, but nothing shows that they are token ids"


def detect(
    samples: Sequence[Sample],
    overrides: Overrides | None = None,
    tokenizer: Tokenizer | None = None,
    class_names: Mapping[str, Sequence[str]] | None = None,
    strict: bool = True,
) -> Convention:
    """Each sample votes, so that a few broken ones do not change how the rest are read.

    Unless `strict`, an override whose fields these samples lack is ignored.
    """
    overrides = overrides or Overrides()
    fields = Fields(samples, overrides.fields, strict, tokenizer)
    reasons = {path: "named with --field" for path in fields.given.values() if path}
    detection = _Detection(samples, fields, overrides, tokenizer, class_names or {})
    guess = detection.first_fit()
    lacks_input = guess.task is Task.UNKNOWN and Role.INPUT not in fields.given
    if lacks_input and (found := _unnamed_input(guess, fields, samples, tokenizer)):
        fields.given[Role.INPUT], reasons[found[0]] = found
        guess = detection.first_fit()
    assert guess.rationale is not None
    rationale = guess.rationale._replace(fields=fields.refused | reasons)
    guess = replace(guess, rationale=rationale, packed=_is_packed(Candidate(samples, guess, None)))
    chosen = with_rollout_roles(_with_flags(guess, overrides), fields)
    if not (missing := _missing_roles(chosen, samples)) or overrides.convention is None:
        return chosen
    if samples and strict:
        flags = " ".join(f"--field {role.value}=NAME" for role in missing)
        raise BatchlensError(
            f"The fields that --convention {overrides.convention} needs were not found.",
            f"Name them: {flags}.",
        )
    return detect(samples, overrides._replace(convention=None), tokenizer, class_names, False)


def is_told_by_names(convention: Convention) -> bool:
    """No value was evidence for it, so any samples with these fields would give the same."""
    if convention.is_events:
        return True
    has_judged_fields = convention.rationale is not None and bool(convention.rationale.fields)
    is_plain = convention.roles.keys() <= {Role.INPUT, Role.ATTENTION_MASK}
    return is_plain and not has_judged_fields and not convention.has_stacked_pairs


class _Detection:
    def __init__(
        self,
        samples: Sequence[Sample],
        fields: Fields,
        overrides: Overrides,
        tokenizer: Tokenizer | None,
        class_names: Mapping[str, Sequence[str]],
    ) -> None:
        self._samples, self._fields, self._overrides = samples, fields, overrides
        self._tokenizer, self._class_names = tokenizer, class_names
        self._rollouts = has_rl_fields(fields)

    def first_fit(self) -> Convention:
        named = self._overrides.convention
        tasks = (None, Task.UNKNOWN, NAMED_CONVENTIONS[named]["task"]) if named else None
        doubts: list[str] = []
        for layout in LAYOUTS:
            # Features may have a transcript or a class, so their layout serves any task.
            if tasks and layout.task not in tasks and Role.FEATURES not in layout.needs:
                continue
            if (roles := self._fields.roles_in(layout)) is None:
                continue
            convention, why, doubt = self._try(layout, roles)
            doubts += filter(None, [doubt])
            if convention is not None:
                rationale = Rationale(layout.name, layout.summary, why, tuple(doubts))
                return replace(convention, rationale=rationale)
        raise AssertionError("The last layout needs nothing.")

    def _try(self, layout: Layout, roles: Mapping[Role, str]) -> Evidence:
        convention = Convention(
            layout.task or Task.CAUSAL,
            roles,
            layout.shifted,
            layout.ignore if self._overrides.ignore is None else self._overrides.ignore,
            classes=tuple(self._class_names.get(roles.get(Role.LABELS, ""), ())),
            mask_on=layout.mask_on,
            skips_document_starts=layout.skips_document_starts,
            rollouts=layout.rollouts or self._rollouts,
        )
        candidate = Candidate(self._samples, convention, self._tokenizer)
        first = by_labels(candidate) if layout.task is None else Evidence(convention)
        if self._overrides.convention:
            first = first._replace(doubt="")
        if layout.test is None or first.convention is None:
            return first
        then = layout.test(candidate._replace(convention=first.convention))
        if then.convention is None:
            return then
        why = ", and ".join(filter(None, (first.why, then.why)))
        return Evidence(then.convention, why, first.doubt or then.doubt)


def _unnamed_input(
    guess: Convention, fields: Fields, samples: Sequence[Sample], tokenizer: Tokenizer | None
) -> tuple[str, str] | None:
    """The field of token ids that has no usual name, and why it is taken for them."""
    if "input_ids" in fields.values.keys() - fields.refused.keys():
        return "input_ids", "its name says so"  # Reading it then says what is wrong with it.
    for path, value in fields.values.items():
        if path in fields.refused or guess.role_of(path) or token_vector(value) is None:
            continue
        if why := token_evidence(path, samples, tokenizer):
            return path, why
        fields.refused[path] = _NO_EVIDENCE
    return None


def _with_flags(guess: Convention, overrides: Overrides) -> Convention:
    chosen, named, mask_on = guess, overrides.convention, overrides.mask_on
    if named is not None:
        chosen = replace(guess, **NAMED_CONVENTIONS[named])
    if named in ("aligned", "pre-shifted") and guess.mask_on is not MaskOn.RESPONSE:
        mask_on = mask_on or (MaskOn.PREDICTING if chosen.shifted else MaskOn.TOKEN)
    chosen = replace(
        chosen,
        shifted=chosen.shifted and Role.LABELS in chosen.roles,
        mask_on=mask_on or chosen.mask_on,
        ignore=chosen.ignore if overrides.ignore is None else overrides.ignore,
    )
    assert guess.rationale is not None
    if mask_on is None and named in (None, "causal", "packed") and chosen.task is guess.task:
        return chosen
    flags = {"--convention": named, "--mask-on": overrides.mask_on and overrides.mask_on.value}
    why = " and ".join(f"{flag} {value}" for flag, value in flags.items() if value)
    return replace(chosen, rationale=guess.rationale._replace(why=f"you passed {why}", doubts=()))


def _missing_roles(convention: Convention, samples: Sequence[Sample]) -> tuple[Role, ...]:
    """The roles to ask the user for, unless it has one of the sets that its task can work with."""
    options: dict[Task, list[tuple[Role, ...]]] = {
        Task.PREFERENCE: [(Role.CHOSEN, Role.REJECTED)],
        Task.EVENTS: [(Role.EVENTS,), (Role.EVENT_TYPE,)],
        Task.COMPLETION: [(Role.COMPLETION,)],
        Task.SEQ2SEQ: [(Role.INPUT,), (Role.LABELS,)],
        Task.CLASSIFICATION: [(Role.INPUT,), (Role.LABELS,)],
    }
    if all(sample.batch is not None for sample in samples):  # Its halves may be the two sides.
        options[Task.PREFERENCE].append((Role.INPUT,))
    needs = options.get(convention.task, [(Role.INPUT,)])
    return () if any(convention.roles.keys() >= set(option) for option in needs) else needs[0]


def _is_packed(candidate: Candidate) -> bool:
    samples, guess, _ = candidate
    if Role.DOC_LENGTHS in guess.roles:
        return True
    masks = (role_vector(sample, guess, Role.ATTENTION_MASK) for sample in samples)
    numbers_documents = any(mask is not None and (mask > 1).any() for mask in masks)
    if not (
        numbers_documents or guess.roles.keys() & {Role.DOC_OFFSETS, Role.DOC_IDS, Role.POSITIONS}
    ):
        return False
    input_only = candidate.changed(task=Task.CLASSIFICATION, packed=True)  # It reads no labels.
    return any(track and len(track.boundaries) for track in map(input_only.track, samples))
