"""Roles and conventions: what each field is for, and how the loss reads the labels."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError


class Role(str, Enum):
    INPUT = "input"
    LABELS = "labels"
    ATTENTION_MASK = "attention_mask"
    LOSS_MASK = "loss_mask"
    ASSISTANT_MASK = "assistant_mask"
    EXTRA_MASK = "extra_mask"
    IGNORE_MASK = "ignore_mask"
    PROMPT_LENGTH = "prompt_length"
    RESPONSE_LENGTH = "response_length"
    SAMPLE_MASK = "sample_mask"
    DROP_FLAG = "drop_flag"
    SAMPLE_LABEL = "sample_label"
    POSITIONS = "positions"
    DOC_LENGTHS = "doc_lengths"
    DOC_OFFSETS = "doc_offsets"
    DOC_IDS = "doc_ids"
    TOKEN_TYPES = "token_types"
    IMAGE_GRID = "image_grid"
    DECODER_INPUT = "decoder_input"
    PROMPT = "prompt"
    PROMPT_MASK = "prompt_mask"
    COMPLETION = "completion"
    COMPLETION_MASK = "completion_mask"
    CHOSEN = "chosen"
    CHOSEN_MASK = "chosen_mask"
    CHOSEN_LABELS = "chosen_labels"
    CHOSEN_LOSS_MASK = "chosen_loss_mask"
    REJECTED = "rejected"
    REJECTED_MASK = "rejected_mask"
    REJECTED_LABELS = "rejected_labels"
    REJECTED_LOSS_MASK = "rejected_loss_mask"
    FEATURES = "features"
    SPAN_START = "span_start"
    SPAN_END = "span_end"
    PAST = "past"
    FUTURE = "future"
    EVENTS = "events"
    ENTITY = "entity"
    TIME = "time"
    EVENT_TYPE = "event_type"
    CUTOFF = "cutoff"
    REWARD = "reward"
    ADVANTAGE = "advantage"
    GROUP = "group"
    STEP = "step"
    FINISH_REASON = "finish_reason"
    LOGPROBS = "logprobs"
    SAMPLER_LOGPROBS = "sampler_logprobs"
    REFERENCE_LOGPROBS = "reference_logprobs"
    ENTROPY = "entropy"


LOSS_MASKS = (Role.LOSS_MASK, Role.ASSISTANT_MASK, Role.EXTRA_MASK, Role.IGNORE_MASK)
"""They have an entry for each token, and multiply."""
LENGTH_ROLES = (Role.PROMPT_LENGTH, Role.RESPONSE_LENGTH)
SUPERVISION = (Role.LABELS, *LOSS_MASKS, *LENGTH_ROLES)
"""Any of them says which tokens of a row are trained."""
PAIR_SIDES = {
    "chosen": (Role.CHOSEN, Role.CHOSEN_MASK, Role.CHOSEN_LABELS, Role.CHOSEN_LOSS_MASK),
    "rejected": (Role.REJECTED, Role.REJECTED_MASK, Role.REJECTED_LABELS, Role.REJECTED_LOSS_MASK),
}


class MaskOn(str, Enum):
    """Which token an entry of a loss mask is about."""

    TOKEN = "token"
    PREDICTING = "predicting"
    """Entry t is about token t+1. The mask may be one short of the row."""
    RESPONSE = "response"
    """The last entry is about the last token. The mask may be narrower than the row."""


class Task(str, Enum):
    CAUSAL = "causal"
    SEQ2SEQ = "seq2seq"
    MASKED_LM = "masked-lm"
    CLASSIFICATION = "classification"
    TAGGING = "tagging"
    PREFERENCE = "preference"
    COMPLETION = "completion"
    EVENTS = "events"
    PARITY = "parity"
    UNKNOWN = "unknown"


class Rationale(NamedTuple):
    """How detection came to a convention."""

    layout: str
    summary: str
    why: str
    doubts: tuple[str, ...] = ()
    """Each names another reading that fits the data, and the flag that chooses it."""
    fields: Mapping[str, str] = {}
    """By path, why a field has its role or has none, where its name is not the reason."""


@dataclass(frozen=True)
class Convention:
    """How to read the samples of a split. Nothing downstream of it looks at field names."""

    task: Task = Task.UNKNOWN
    roles: Mapping[Role, str] = field(default_factory=dict)
    shifted: bool = False
    """`labels[t]` is token t+1, and the loss shifts nothing."""
    ignore: int = -100
    packed: bool = False
    classes: tuple[str, ...] = ()
    """The names of class labels, where the data gives them."""
    mask_on: MaskOn | None = None
    """None if the loss masks lie as the labels do or, without labels, on their tokens."""
    skips_document_starts: bool = False
    """The first token of a packed document is not trained, whatever its label."""
    rollouts: bool = False
    """The samples were generated for RL, so they may repeat and may be left untrained."""
    of_rows: Convention | None = None
    """For pairs that were made from a `[2B, L]` batch: the convention of its rows."""
    rationale: Rationale | None = field(default=None, compare=False)
    """None if the source stored its convention."""

    # For events, from --event-names, --pointer, --horizons and --quantiles.
    event_names: Mapping[int, str] = field(default_factory=dict)
    pointers: Mapping[str, str] = field(default_factory=dict)
    horizons: tuple[float, ...] = ()
    quantiles: tuple[float, ...] = ()

    field_classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By path, the class names of any field that has some. `classes_of` knows `classes` too."""

    @property
    def has_tokens(self) -> bool:
        return self.task not in (Task.EVENTS, Task.PARITY, Task.UNKNOWN)

    @property
    def has_loss(self) -> bool:
        """The samples say which tokens are trained."""
        if self.task in (Task.PREFERENCE, Task.COMPLETION):
            return self.task is Task.PREFERENCE or Role.COMPLETION in self.roles
        by_token = self.has_tokens and self.task is not Task.CLASSIFICATION
        return by_token and not self.roles.keys().isdisjoint(SUPERVISION)

    @property
    def is_events(self) -> bool:
        return self.task is Task.EVENTS

    @property
    def is_parity(self) -> bool:
        return self.task is Task.PARITY

    @property
    def has_stacked_pairs(self) -> bool:
        """Its samples are the rows of `[2B, L]` batches, which are yet to be paired."""
        return self.task is Task.PREFERENCE and Role.CHOSEN not in self.roles

    @property
    def doubts(self) -> tuple[str, ...]:
        return self.rationale.doubts if self.rationale else ()

    @property
    def events_path(self) -> str | None:
        """The field of event type ids or, before a collator, that of the raw events."""
        return self.roles.get(Role.EVENT_TYPE) or self.roles.get(Role.EVENTS)

    def role_of(self, path: str) -> Role | None:
        return next((role for role, name in self.roles.items() if name == path), None)

    def classes_of(self, path: str) -> tuple[str, ...]:
        is_labels = path == self.roles.get(Role.LABELS)
        return self.classes if is_labels else self.field_classes.get(path, ())

    def class_name(self, label: Any, path: str | None = None) -> str:
        """Of a value of the labels, or of the field at `path`."""
        names = self.classes if path is None else self.classes_of(path)
        return names[label] if isinstance(label, int) and 0 <= label < len(names) else str(label)

    @property
    def has_answer_spans(self) -> bool:
        return self.roles.keys() >= {Role.INPUT, Role.SPAN_START, Role.SPAN_END}

    def __str__(self) -> str:
        if self.has_answer_spans and Role.LABELS not in self.roles:
            return "question answering"
        words = [_TITLES.get(self.task, self.task.value)]
        if self.task is Task.MASKED_LM and Role.LABELS not in self.roles:
            words = ["encoder", "no labels"]
        if self.packed:
            words.append("packed")
        if self.task is Task.CAUSAL and Role.LABELS in self.roles:
            words.append("labels pre-shifted" if self.shifted else "labels aligned")
        elif self.task is Task.CAUSAL:
            mask = "loss mask pre-shifted" if self.mask_on is MaskOn.PREDICTING else "loss mask"
            words.append(mask if self.roles.keys() & SUPERVISION else "no labels")
        if self.ignore != -100:
            words.append(f"ignore {self.ignore}")
        return ", ".join(words)


NO_TOKENS = "No token ids or events were found. Name them: --field input=NAME or events=NAME."
_TITLES = {
    Task.MASKED_LM: "masked LM",
    Task.COMPLETION: "prompt and completion",
    Task.PARITY: "worst clip first",
    Task.UNKNOWN: "not tokenized",
}

# What each name of `--convention` settles. The rest is still detected.
NAMED_CONVENTIONS: dict[str, dict[str, Any]] = {
    "causal": {"task": Task.CAUSAL},
    "aligned": {"task": Task.CAUSAL, "shifted": False},
    "pre-shifted": {"task": Task.CAUSAL, "shifted": True},
    "packed": {"task": Task.CAUSAL, "packed": True},
    **{
        t.value: {"task": t} if t is Task.PREFERENCE else {"task": t, "shifted": False}
        for t in Task
        if t not in (Task.CAUSAL, Task.PARITY, Task.UNKNOWN)
    },
}


class Overrides(NamedTuple):
    """The user's flags, which replace guesses. A role whose field is "" is switched off."""

    fields: Mapping[Role, str] = {}
    convention: str | None = None
    ignore: int | None = None
    mask_on: MaskOn | None = None

    @property
    def switched_off(self) -> frozenset[Role]:
        return frozenset(role for role, path in self.fields.items() if not path)

    def agrees_with(self, convention: Convention) -> bool:
        only_fields = self == Overrides(self.fields)
        return only_fields and self.fields.items() <= convention.roles.items()

    @classmethod
    def parse(
        cls,
        fields: Mapping[str, str],
        convention: str | None = None,
        ignore: int | None = None,
        mask_on: str | None = None,
    ) -> Overrides:
        _check_names("role", fields, [role.value for role in Role])
        _check_names("convention", [] if convention is None else [convention], NAMED_CONVENTIONS)
        positions = [each.value for each in MaskOn]
        _check_names("mask position", [] if mask_on is None else [mask_on], positions)
        roles = {Role(role): name for role, name in fields.items()}
        return cls(roles, convention, ignore, None if mask_on is None else MaskOn(mask_on))


def _check_names(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            hint = f"{kind.capitalize()}s: {', '.join(known)}."
            raise BatchlensError(f"There is no {kind} {name!r}.", hint)
