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
    IGNORE_MASK = "ignore_mask"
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
    REJECTED = "rejected"
    REJECTED_MASK = "rejected_mask"
    REJECTED_LABELS = "rejected_labels"
    FEATURES = "features"
    EVENTS = "events"
    ENTITY = "entity"
    TIME = "time"
    EVENT_TYPE = "event_type"
    CUTOFF = "cutoff"


LOSS_MASKS = (Role.LOSS_MASK, Role.ASSISTANT_MASK, Role.IGNORE_MASK)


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

    # For events, from --event-names, --pointer, --horizons and --quantiles.
    event_names: Mapping[int, str] = field(default_factory=dict)
    pointers: Mapping[str, str] = field(default_factory=dict)
    horizons: tuple[float, ...] = ()
    quantiles: tuple[float, ...] = ()

    @property
    def has_tokens(self) -> bool:
        return self.task not in (Task.EVENTS, Task.PARITY, Task.UNKNOWN)

    @property
    def is_events(self) -> bool:
        return self.task is Task.EVENTS

    @property
    def is_parity(self) -> bool:
        return self.task is Task.PARITY

    @property
    def named_pre_shifted(self) -> bool:
        """Its fields have the names of a trainer whose loss shifts nothing."""
        return (self.roles.get(Role.INPUT), self.roles.get(Role.LABELS)) in _PRE_SHIFTED_NAMES

    @property
    def events_path(self) -> str | None:
        """The field of event type ids or, before a collator, that of the raw events."""
        return self.roles.get(Role.EVENT_TYPE) or self.roles.get(Role.EVENTS)

    def covers_response(self, role: Role) -> bool:
        """Whether a role's mask may be as narrow as the response that ends the row."""
        return role is Role.LOSS_MASK and self.roles[role].endswith("response_mask")

    def role_of(self, path: str) -> Role | None:
        return next((role for role, name in self.roles.items() if name == path), None)

    def class_name(self, label: Any) -> str:
        named = isinstance(label, int) and 0 <= label < len(self.classes)
        return self.classes[label] if named else str(label)

    def __str__(self) -> str:
        words = [_TITLES.get(self.task, self.task.value)]
        if self.task is Task.MASKED_LM and Role.LABELS not in self.roles:
            words = ["encoder", "no labels"]
        if self.packed:
            words.append("packed")
        if self.task is Task.CAUSAL and Role.LABELS in self.roles:
            words.append("labels pre-shifted" if self.shifted else "labels aligned")
        elif self.task is Task.CAUSAL:
            words.append("loss mask" if self.roles.keys() & LOSS_MASKS else "no labels")
        if self.ignore != -100:
            words.append(f"ignore {self.ignore}")
        return ", ".join(words)


NO_TOKENS = "No token ids or events were found. Name them: --field input=NAME or events=NAME."
_PRE_SHIFTED_NAMES = {("x", "y"), ("tokens", "labels"), ("input_ids", "shift_labels")}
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
        t.value: {"task": t, "shifted": False}
        for t in Task
        if t not in (Task.CAUSAL, Task.PARITY, Task.UNKNOWN)
    },
}


class Overrides(NamedTuple):
    """The user's flags, which replace guesses. A role whose field is "" is switched off."""

    fields: Mapping[Role, str] = {}
    convention: str | None = None
    ignore: int | None = None

    @property
    def switched_off(self) -> frozenset[Role]:
        return frozenset(role for role, path in self.fields.items() if not path)

    def agrees_with(self, convention: Convention) -> bool:
        only_fields = self.convention is None and self.ignore is None
        return only_fields and self.fields.items() <= convention.roles.items()

    @classmethod
    def parse(
        cls, fields: Mapping[str, str], convention: str | None = None, ignore: int | None = None
    ) -> Overrides:
        _check_names("role", fields, [role.value for role in Role])
        _check_names("convention", [] if convention is None else [convention], NAMED_CONVENTIONS)
        return cls({Role(role): name for role, name in fields.items()}, convention, ignore)


def _check_names(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            hint = f"{kind.capitalize()}s: {', '.join(known)}."
            raise BatchlensError(f"There is no {kind} {name!r}.", hint)
