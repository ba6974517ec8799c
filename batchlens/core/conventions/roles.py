"""The names that the usual libraries give to the field of each role."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.sample import Sample
from batchlens.core.values import Array, is_integer, leaves, vector


def _under(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}{separator}{name}" for name in names for separator in "_.")


_LOSS_MASK_NAMES = (
    *("loss_mask", "loss_masks", "loss_weights", "loss_weight", "label_mask", "labels_mask"),
    *("response_mask", "completion_mask", "action_mask", "tool_mask"),
)
_SIDE_MASK_NAMES = ("loss_mask", "completion_mask")

# For each role, its names in order of preference. A dotted path matches by its end.
ROLE_NAMES: dict[Role, tuple[str, ...]] = {
    Role.CHOSEN: (*_under("chosen", "ids", "input_ids"), "input_ids_chosen", "chosen"),
    Role.CHOSEN_MASK: (*_under("chosen", "attention_mask", "mask"), "attention_mask_chosen"),
    Role.CHOSEN_LABELS: _under("chosen", "labels"),
    Role.CHOSEN_LOSS_MASK: _under("chosen", *_SIDE_MASK_NAMES),
    Role.REJECTED: (*_under("rejected", "ids", "input_ids"), "input_ids_rejected", "rejected"),
    Role.REJECTED_MASK: (*_under("rejected", "attention_mask", "mask"), "attention_mask_rejected"),
    Role.REJECTED_LABELS: _under("rejected", "labels"),
    Role.REJECTED_LOSS_MASK: _under("rejected", *_SIDE_MASK_NAMES),
    Role.PROMPT: (*_under("prompt", "ids", "input_ids"), "prompts", "prompt"),
    Role.PROMPT_MASK: _under("prompt", "mask", "attention_mask"),
    Role.COMPLETION: (
        *_under("completion", "ids", "input_ids"),
        *("response_ids", "responses", "completion", "response"),
    ),
    Role.INPUT: (
        *("input_ids", "tokens", "token_ids", "ids", "x", "inputs", "input"),
        *("input_tokens", "source_ids", "src_tokens", "sequences"),
    ),
    Role.LABELS: (
        *("shift_labels", "labels", "label", "label_ids", "y", "targets", "target"),
        *("target_ids", "tgt_ids", "tgt", "lm_labels", "ner_tags"),
    ),
    Role.SAMPLE_LABEL: ("kto_tags",),
    Role.ATTENTION_MASK: ("attention_mask", "attn_mask", "source_mask", "input_mask", "mask"),
    Role.LOSS_MASK: _LOSS_MASK_NAMES,
    Role.ASSISTANT_MASK: ("assistant_masks", "assistant_mask"),
    Role.EXTRA_MASK: _LOSS_MASK_NAMES,
    Role.SAMPLE_MASK: ("instance_mask",),
    Role.POSITIONS: ("position_ids", "input_pos"),
    Role.DOC_LENGTHS: ("seq_lengths", "seq_lens", "doc_lens"),
    Role.DOC_OFFSETS: ("cu_seq_lens_q", "cu_seq_lens", "cu_seqlens"),
    Role.DOC_IDS: ("seq_idx", "document_ids"),
    Role.TOKEN_TYPES: ("token_type_ids",),
    Role.IMAGE_GRID: ("image_grid_thw",),
    Role.DECODER_INPUT: ("decoder_input_ids",),
    Role.FEATURES: ("input_features", "input_values", "pixel_values"),
    Role.SPAN_START: ("start_positions", "start_position"),
    Role.SPAN_END: ("end_positions", "end_position"),
    Role.PAST: ("past_values", "past_target"),
    Role.FUTURE: ("future_values", "future_target"),
    Role.EVENTS: ("event_sequence", "events"),
    Role.EVENT_TYPE: ("event_type_ids",),
    Role.TIME: ("timestamps_float", "timestamps", "times", "relative_ts"),
    Role.ENTITY: ("entity", "entities", "entity_id", "token_address", "token_addresses"),
    Role.CUTOFF: ("t_cutoff", "t_cutoffs", "cutoff", "cutoffs"),
}
# These roles are given only in RL rollouts, since any data may have a `score` or a `status`.
ROLLOUT_NAMES: dict[Role, tuple[str, ...]] = {
    Role.REWARD: (
        *("reward", "rewards", "reward.score", "reward.total"),
        *("token_level_scores", "rm_scores", "token_level_rewards", "score", "scores"),
    ),
    Role.ADVANTAGE: ("advantages", "advantage"),
    Role.GROUP: ("group", "group_id", "group_index", "uid"),
    Role.STEP: ("step", "global_step"),
    Role.FINISH_REASON: (
        *("finish_reason", "stop_reason", "done_reason", "status"),
        *("truncated", "is_truncated", "clipped", "is_clipped"),
    ),
    Role.LOGPROBS: (
        *("old_per_token_logps", "old_log_probs", "action_log_probs", "trainer_logprobs"),
        *("per_token_logps", "log_probs", "logprobs"),
    ),
    Role.SAMPLER_LOGPROBS: (
        *("sampling_per_token_logps", "rollout_log_probs", "rollout_logprobs"),
        *("inference_logprobs", "sampler_logprobs"),
    ),
    Role.REFERENCE_LOGPROBS: (
        *("ref_per_token_logps", "ref_log_prob", "ref_log_probs", "ref_logprobs"),
        "base_action_log_probs",
    ),
    Role.ENTROPY: ("entropy", "entropies", "entropys"),
}
COMPLETION_FIELDS = ("completion", "response", "output")
"""What a log of text calls the completion of a rollout."""
REWARD_PARTS = ("rewards.", "reward.", "reward_parts.")
"""How the paths of a reward's parts start."""
TEXT_FIELDS = ("text", "content", "sentence", "question", "instruction", "conversation")
"""A record with one of these fields, or one of those above, is a sample."""
TOKEN_ROLES = (
    *(Role.INPUT, Role.PROMPT, Role.COMPLETION),
    *(Role.CHOSEN, Role.REJECTED, Role.DECODER_INPUT),
)
LABEL_ROLES = (Role.LABELS, Role.CHOSEN_LABELS, Role.REJECTED_LABELS)
# The collators that read these masks build the labels from them, so stored labels win.
LABEL_SOURCE_MASKS = ("completion_mask", "assistant_masks", "assistant_mask", "label_mask")
MASK_ROLES = (Role.LOSS_MASK, Role.ASSISTANT_MASK, Role.EXTRA_MASK)
# Fields that look like tokens or supervision, and are not what the loss trains.
_NOT_TRAINED = {
    re.compile(r"(^|\.)kl_", re.I): "KTO's mismatched answer, which only gives the KL baseline",
    re.compile(r"(^|\.)sampling_mask$"): "the tokens that the sampler could choose from",
}
IMAGE_TOKENS = ("<|image_pad|>", "<|image|>", "<image>", "<image_soft_token>", "<IMG_CONTEXT>")
"""The placeholders that a model replaces with a picture's features."""
PICTURE_NAME = re.compile(r"pixel|image|img|picture|photo|file_name", re.I)
# Four or more, since a class may be named `[18, 25]`.
_PRINTED_ROW = re.compile(r"(\w+\()?[\[(\s]*((-?[\d.]+|true|false)[,\s]+){3}[-\dtf]", re.I)


def may_hold_pictures(sample: Sample) -> bool:
    """A quick test, so that other samples do not pay for the search or its imports."""
    return any(
        isinstance(value, bytes)
        or getattr(value, "ndim", 0) > 2
        or (type(value) is list and value and isinstance(value[0], bytes))
        or PICTURE_NAME.search(path)
        for path, value in leaves(sample.everything)
    )


def is_printed_row(value: Any) -> bool:
    """Numbers that were stored as text, such as `"[-100, -100, 5, 9]"`."""
    return isinstance(value, str) and _PRINTED_ROW.match(value) is not None


def token_vector(value: Any) -> Array | None:
    ids = vector(value)
    return ids if ids is not None and (is_integer(ids) or not ids.size) else None


@lru_cache(1024)
def usual_role(path: str) -> Role | None:
    """The role that a field of this name has in the usual libraries."""
    named = (role for role, names in ROLE_NAMES.items() if is_named(path, *names))
    return next(named, None)


def other_purpose(path: str) -> str | None:
    """What a field is for, if it is known to be no supervision."""
    return next((purpose for name, purpose in _NOT_TRAINED.items() if name.search(path)), None)


def is_choice(ids: Any, label: Any) -> bool:
    """A multiple-choice sample: one row of ids for each answer, and the number of the right one."""
    rows = ids if isinstance(ids, list) or (isinstance(ids, np.ndarray) and ids.ndim == 2) else ()
    is_number = isinstance(label, int) or (isinstance(label, np.ndarray) and not label.ndim)
    return is_number and len(rows) > 1 and all(token_vector(row) is not None for row in rows)


def is_named(path: str, *names: str) -> bool:
    """The names are in lower case. A dotted path matches by its end."""
    path = path.lower()
    return any(path == name or path.endswith(f".{name}") for name in names)


def role_value(sample: Sample, convention: Convention, role: Role) -> Any:
    return sample.get(convention.roles[role]) if role in convention.roles else None


def role_vector(sample: Sample, convention: Convention, role: Role) -> Array | None:
    return vector(role_value(sample, convention, role))
