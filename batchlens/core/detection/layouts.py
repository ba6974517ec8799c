"""How each family of trainers stores its tokens and their supervision.

The first layout is taken whose fields the samples have, and whose test they pass.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from batchlens.core.conventions.convention import LOSS_MASKS, MaskOn, Role, Task
from batchlens.core.conventions.roles import is_named
from batchlens.core.detection import labels, mask_edges, masks, pairs
from batchlens.core.detection.evidence import Candidate, Evidence

USUAL = ()
"""In place of a field's names: any of the usual ones for its role, or the one from `--field`."""


class Layout(NamedTuple):
    name: str
    summary: str
    """Who writes it and what their loss trains, for `explain` and the manual."""
    needs: Mapping[Role, tuple[str, ...]]
    """The fields that it must have, by their names. Other roles go by their usual names."""
    task: Task | None = None
    """None if the labels decide, or without labels the tokenizer."""
    test: Callable[[Candidate], Evidence] | None = None
    """It looks at the values, and may refuse the layout or settle what is open."""
    may_have: Mapping[Role, tuple[str, ...]] = {}
    """Fields that it reads if they are there. They may be None in any sample."""
    lacks: tuple[Role, ...] = ()
    unused: tuple[str, ...] = ()
    """Fields that its loss does not read, whatever their names suggest."""
    shifted: bool = False
    """Its loss shifts nothing. Labels that show otherwise overrule this."""
    mask_on: MaskOn | None = None
    ignore: int = -100
    skips_document_starts: bool = False
    rollouts: bool = False
    tuples: tuple[tuple[str, ...], ...] = ()
    """If it is stored as a tuple, the names that its parts get."""


_IDS = {Role.INPUT: USUAL}
_PAIR = {Role.CHOSEN: USUAL, Role.REJECTED: USUAL}
_PAIR_PARTS = ("chosen_ids", "chosen_attention_mask", "rejected_ids", "rejected_attention_mask")
_COMPLETION_MASK = {Role.COMPLETION_MASK: ("completion_mask", "completion_attention_mask")}
_ANSWER_KEY = {Role.SAMPLE_LABEL: ("label", "labels")}
_NO_LABELS = (Role.LABELS,)

LAYOUTS = (
    Layout(
        "Raw events",
        "A list of events for each sample",
        {Role.EVENTS: USUAL},
        Task.EVENTS,
        lacks=(Role.INPUT,),
    ),
    Layout(
        "Collated events",
        "The id of each event's type",
        {Role.EVENT_TYPE: USUAL},
        Task.EVENTS,
        lacks=(Role.INPUT,),
    ),
    Layout(
        "OpenRLHF pairs",
        "A tuple of five. Each side holds the prompt, and is trained after it",
        {**_PAIR, Role.PROMPT_LENGTH: ("prompt_length",)},
        Task.PREFERENCE,
        pairs.has_prompt_lengths,
        lacks=(Role.PROMPT,),
        tuples=((*_PAIR_PARTS, "prompt_length"), (*_PAIR_PARTS, "margin")),
    ),
    Layout(
        "Pairs",
        "TRL, LLaMA-Factory, torchtune. Each side is trained whole, or by its own labels or mask",
        _PAIR,
        Task.PREFERENCE,
    ),
    Layout(
        "OpenRLHF RL",
        "The mask ends with the row. It is one short of it, or as wide as the response",
        {**_IDS, Role.LOSS_MASK: ("action_mask",)},
        may_have=_ANSWER_KEY,
        mask_on=MaskOn.RESPONSE,
        rollouts=True,
    ),
    Layout(
        "verl RL",
        "The response is trained where its mask is not 0",
        {Role.PROMPT: ("prompts",), Role.COMPLETION: ("responses",)},
        Task.COMPLETION,
        may_have={Role.LOSS_MASK: ("response_mask",)},
        rollouts=True,
    ),
    Layout(
        "Response mask",
        "verl's actor. The mask is as wide as the response, which ends the row",
        {**_IDS, Role.LOSS_MASK: ("response_mask",)},
        mask_on=MaskOn.RESPONSE,
    ),
    Layout(
        "Prompt and completion",
        "TRL GRPO, RLOO and KTO. The completion is trained where none of its masks is 0",
        {Role.COMPLETION: USUAL},
        Task.COMPLETION,
        may_have=_COMPLETION_MASK,
    ),
    Layout(
        "slime",
        "The last tokens are the response. A mask covers only those, and None trains them all",
        {**_IDS, Role.RESPONSE_LENGTH: ("response_length", "response_lengths")},
        test=masks.mask_fits_response,
        may_have={
            **_ANSWER_KEY,
            Role.LOSS_MASK: ("loss_mask",),
            Role.DROP_FLAG: ("remove_sample",),
        },
        lacks=_NO_LABELS,
        mask_on=MaskOn.RESPONSE,
        rollouts=True,
    ),
    Layout(
        "Sound or pictures",
        "Whisper, CTC, classifiers. The labels are a transcript or a class",
        {Role.FEATURES: USUAL, Role.LABELS: USUAL},
        Task.SEQ2SEQ,
        labels.transcript_or_class,
        lacks=(Role.INPUT,),
    ),
    Layout(
        "Prompts",
        "RL before generation. Nothing is trained yet",
        {Role.PROMPT: USUAL},
        Task.COMPLETION,
        lacks=(Role.INPUT,),
    ),
    Layout(
        "TRL KTO batch",
        "The mask is on the trained tokens. The label says whether the answer is desirable",
        {**_IDS, Role.LOSS_MASK: ("completion_mask",), Role.SAMPLE_LABEL: ("label",)},
        Task.CAUSAL,
    ),
    Layout(
        "Stacked pairs with a mask",
        "TRL DPO. `[2B, L]`, chosen rows first",
        {**_IDS, Role.LOSS_MASK: USUAL},
        Task.PREFERENCE,
        pairs.halves_share_prompts,
        lacks=_NO_LABELS,
    ),
    Layout(
        "Stacked pairs with labels",
        "LLaMA-Factory, torchtune. `[2B, L]`, chosen rows first",
        {**_IDS, Role.LABELS: USUAL},
        Task.PREFERENCE,
        pairs.halves_share_prompts,
    ),
    Layout(
        "Stacked pairs",
        "TRL's reward trainer. `[2B, L]`, chosen rows first. Every token feeds the score",
        _IDS,
        Task.PREFERENCE,
        pairs.halves_start_alike,
        lacks=(Role.LABELS, *LOSS_MASKS),
    ),
    Layout(
        "nanotron",
        "No label is ignored, so the mask beside them applies",
        {**_IDS, Role.LABELS: USUAL, Role.LOSS_MASK: ("label_mask",)},
        test=labels.labels_ignore_nothing,
    ),
    Layout(
        "Megatron, torchtune",
        "The labels are pre-shifted, and a `loss_mask` lies on them",
        {Role.INPUT: ("tokens",), Role.LABELS: ("labels",)},
        unused=("mask",),
        shifted=True,
    ),
    Layout(
        "torchtune without labels",
        "The mask is true where nothing is trained",
        {Role.INPUT: ("tokens",), Role.IGNORE_MASK: ("mask",)},
        lacks=_NO_LABELS,
    ),
    Layout(
        "nanoGPT",
        "The labels are pre-shifted, and -1 is ignored",
        {Role.INPUT: ("x",), Role.LABELS: ("y",)},
        test=labels.own_ignore_value,
        shifted=True,
        ignore=-1,
    ),
    Layout(
        "Shifted labels",
        "transformers with sequence parallelism. The labels are pre-shifted",
        {Role.INPUT: ("input_ids",), Role.LABELS: ("shift_labels",)},
        shifted=True,
    ),
    Layout(
        "TRL packs",
        "The collator takes the label from each document's first token",
        {**_IDS, Role.DOC_LENGTHS: ("seq_lengths",)},
        skips_document_starts=True,
    ),
    Layout(
        "Mask on the token",
        "TRL SFT, OLMo, open-instruct. Entry t is about token t",
        {**_IDS, Role.LOSS_MASK: ("completion_mask", "label_mask", "labels_mask")},
        test=masks.by_edges_if_narrow,
        lacks=_NO_LABELS,
    ),
    Layout(
        "prime-rl",
        "Entry t of the mask is about token t",
        {Role.INPUT: ("token_ids",), Role.LOSS_MASK: ("loss_mask",)},
        lacks=_NO_LABELS,
    ),
    Layout(
        "Tuple with a mask",
        "OpenRLHF SFT. `(ids, attention, mask)`, where entry t is about token t+1",
        {**_IDS, Role.LOSS_MASK: ("loss_mask",)},
        test=masks.predicting_in_tuple,
        lacks=_NO_LABELS,
        mask_on=MaskOn.PREDICTING,
        tuples=(("input_ids", "attention_mask", "loss_mask"),),
    ),
    Layout(
        "Tuple with a mask of integers",
        "`(ids, attention, mask)`. The edges of the answers tell where the mask stands",
        {**_IDS, Role.LOSS_MASK: ("field_2",)},
        test=masks.tuple_part_is_mask,
        lacks=_NO_LABELS,
    ),
    Layout(
        "Loss mask",
        "verl SFT and others. The edges of the answers tell where the mask stands",
        {**_IDS, Role.LOSS_MASK: USUAL},
        test=mask_edges.by_edges,
        lacks=_NO_LABELS,
    ),
    Layout(
        "Plain mask",
        "It hides text and not only padding, so it is a loss mask",
        {**_IDS, Role.LOSS_MASK: ("mask",)},
        test=masks.mask_hides_text,
        lacks=(Role.LABELS, Role.ATTENTION_MASK),
    ),
    Layout(
        "Labels",
        "transformers, TRL SFT, axolotl. The labels tell the task and the shift",
        {**_IDS, Role.LABELS: USUAL},
        test=labels.with_unused_mask,
    ),
    Layout(
        "Prompt length",
        "A collator masks that many tokens",
        {**_IDS, Role.PROMPT_LENGTH: ("prompt_length", "prompt_len", "source_len")},
        test=masks.prompt_fits_row,
        lacks=LOSS_MASKS,
    ),
    Layout("Token ids", "Pretraining, or rows before a collator", _IDS),
    Layout(
        "Other fields", "No token ids or events. The fields are shown as they are", {}, Task.UNKNOWN
    ),
)


def loss_shifts_nothing(roles: Mapping[Role, str]) -> bool:
    """Whether the fields have the names of a trainer that takes its labels pre-shifted."""
    return any(
        all(is_named(roles.get(role, ""), *names) for role, names in layout.needs.items())
        for layout in LAYOUTS
        if layout.shifted
    )
