"""What a model takes, read from its configuration and the shapes of its weights."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from batchlens.core.model_inputs import Processor, Subsampling, Tiles, subsampling_of, tiles_of

_EMBEDDING = re.compile(
    r"embed_tokens|wte|word_embeddings?|tok(en)?s?(_?emb\w*)?|shared|embed(_in|dings?)?|emb"
)
_POSITIONS = re.compile(r"wpe|(embed_positions|pos(ition(al)?)?s?(_?(emb|enc)\w*)?)")
_HEAD = re.compile(r"(lm|mlm|output|vocab)_head|embed_out|unembed\w*|proj_out|vocab_projector")
_GENERIC_OUTPUT = re.compile(r"(fc_|to_)?(out(put)?|logits)(_layer)?|head|generator|decoder")
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length")
_SCALED_ROPE = ("linear", "dynamic", "yarn")


class WeightInfo(NamedTuple):
    """A weight matrix. Only a loaded model tells the kind: input, output, embedding or linear."""

    name: str
    rows: int
    kind: str = ""

    @property
    def leaf(self) -> str:
        return self.name.rpartition(".")[2].lower()


class SizeArgument(NamedTuple):
    """An argument of the user's model that sets its vocabulary size, and who gave its value."""

    name: str
    value: int | None
    origin: Literal["set", "default", "supplied"]

    def __str__(self) -> str:
        argument = self.name if self.value is None else f"{self.name}={self.value}"
        return {
            "set": f"your {argument}",
            "default": f"its default {argument}",
            "supplied": f"{argument}, which batchlens supplied",
        }[self.origin]


@dataclass(frozen=True)
class ModelInfo:
    """`embedding` and `head` are numbers of rows. None stands for what is not known."""

    name: str
    embedding: int | None = None
    head: int | None = None
    classes: int | None = None
    max_length: int | None = None
    """The most tokens that it takes. None for relative positions, and where it does not say."""
    max_target_length: int | None = None
    shifts: bool | None = None
    """Whether its loss shifts the labels. Only transformers' own models tell."""
    image_token: int | None = None
    merge: int | None = None
    """A square of `merge` by `merge` image patches makes one token."""
    tiles: Tiles | None = None
    subsampling: Subsampling | None = None
    processor: Processor | None = None
    """From the processor's own file, beside the model's."""
    mel: tuple[int, int] | None = None
    """The bins and frames that a Whisper takes."""
    stops: tuple[int, ...] = ()
    """The tokens that end generation, by its generation config."""
    size_arguments: tuple[SizeArgument, ...] = ()
    """Those that it was built with here. Training may pass others."""
    rows_if_base_size: int | None = None
    """The ids that it would hold if training built it with `tokenizer.vocab_size`, if fewer."""

    class_names: tuple[str, ...] = ()
    """By id, from a classifier's `id2label`."""

    @property
    def built_with(self) -> str:
        return " and ".join(map(str, self.size_arguments))


def describe_model(
    name: str, config: Mapping[str, Any], weights: Sequence[WeightInfo], stops: tuple[int, ...] = ()
) -> ModelInfo:
    """Weights win over the configuration, which may be stale after a resize."""
    text = {**config, **(config.get("text_config") or {})}
    arch = " ".join(map(str, config.get("architectures") or ()))
    classifies = "Classification" in arch or "QuestionAnswering" in arch
    vocabulary = _size(text, "vocab_size")
    embedding, head = _embedding(weights), None if classifies else _head(weights)
    if subsampling := subsampling_of(config):  # It takes sound, so its tables are not of tokens.
        embedding = None
    rows = embedding.rows if embedding else vocabulary
    if head is None and arch and not classifies:  # A tied head is not saved.
        tied = text.get("tie_word_embeddings", True)
        head = _size(text, "decoder_vocab_size") or (rows if tied else vocabulary)
    learned_positions = next((w.rows for w in weights if _POSITIONS.fullmatch(w.leaf)), None)
    causal = ("CausalLM" in arch or "LMHead" in arch) and not config.get("is_encoder_decoder")
    max_length = _max_length(text) if vocabulary else learned_positions
    is_whisper = config.get("model_type") == "whisper"
    bins, sources = _size(config, "num_mel_bins"), _size(config, "max_source_positions")
    return ModelInfo(
        name,
        rows,
        head,
        classes=(len(config.get("id2label") or ()) or 2) if "Classification" in arch else None,
        max_length=max_length,
        max_target_length=_size(text, "max_target_positions") or max_length,
        shifts=causal if causal or config.get("is_encoder_decoder") else None,
        image_token=_size(config, "image_token_id", "image_token_index"),
        merge=_size(config.get("vision_config") or {}, "spatial_merge_size"),
        tiles=tiles_of(config),
        subsampling=subsampling,
        mel=(bins, 2 * sources) if bins and sources and is_whisper else None,
        stops=stops,
        class_names=_class_names(config.get("id2label")),
    )


def _class_names(id2label: Any) -> tuple[str, ...]:
    """`LABEL_0` and so on are transformers' stand-ins, and say no more than the ids."""
    by_id = {str(k): str(v) for k, v in id2label.items()} if isinstance(id2label, Mapping) else {}
    names = tuple(by_id.get(str(number), str(number)) for number in range(len(by_id)))
    return () if all(name == f"LABEL_{n}" for n, name in enumerate(names)) else names


def _size(config: Mapping[str, Any], *keys: str) -> int | None:
    return next((v for key in keys if type(v := config.get(key)) is int and v > 0), None)


def _embedding(weights: Sequence[WeightInfo]) -> WeightInfo | None:
    tables = [w for w in weights if w.kind != "linear" and not _POSITIONS.fullmatch(w.leaf)]
    declared = [w for w in tables if w.kind == "input"]
    named = [w for w in tables if _EMBEDDING.fullmatch(w.leaf)]
    others = [w for w in tables if w.kind == "embedding"]
    return max(declared or named or others, key=lambda weight: weight.rows, default=None)


def _head(weights: Sequence[WeightInfo]) -> int | None:
    if named := [w for w in weights if w.kind == "output" or _HEAD.fullmatch(w.leaf)]:
        return max(named, key=lambda weight: weight.kind == "output").rows
    # Else the last linear layer that is about as wide as the vocabulary, and not a hidden one.
    table, linear = _embedding(weights), [w for w in weights if w.kind == "linear"]
    near = [w for w in linear if table and 0.5 < w.rows / table.rows < 2]
    outer = [w for w in near if w is linear[-1] or not re.search(r"\.\d+\.", w.name)]
    if outer or not (table and linear):
        return outer[-1].rows if outer else None
    # Or the very last one, if it is named as an output and too wide for classes or a hidden size.
    last = linear[-1]
    is_wide = last.rows > 8192 or (last.rows >= 1000 and last.rows % 128 > 0)
    return last.rows if is_wide and _GENERIC_OUTPUT.fullmatch(last.leaf) else None


def _max_length(config: Mapping[str, Any]) -> int | None:
    is_relative = "relative_attention_num_buckets" in config or config.get("alibi")
    limit = _size(config, *_LENGTH_KEYS)
    if is_relative or config.get("position_biased_input") is False or not limit:
        return None
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if rope.get("rope_type", rope.get("type")) in _SCALED_ROPE:
        original = _size(rope, "original_max_position_embeddings") or limit
        return max(int(original * (rope.get("factor") or 1)), limit)
    return limit - 2 if re.search("roberta|camembert", str(config.get("model_type"))) else limit
