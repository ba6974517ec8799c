"""What a model makes of pictures and sound, by its configuration and its processor's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.values import Array

# A configuration is a user's file: any key may be missing, or hold anything.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Tiles(NamedTuple):
    """For a model that makes the same number of tokens from each picture or tile."""

    tokens: int
    skips_blank: bool = False
    """A tile of zeros is padding."""


class Subsampling(NamedTuple):
    """How a CTC model's convolutions shorten its input."""

    layers: tuple[tuple[int, int], ...]
    """The kernel size less the padding, and the stride."""
    width: int = 1
    """The values in one step of the input. 1 for a waveform."""

    def frames(self, steps: Array) -> Array:
        for kernel, stride in self.layers:
            steps = (steps - kernel) // stride + 1
        return np.asarray(np.maximum(steps, 0))


class Normalization(NamedTuple):
    """A level from 0 to 255 becomes `(level * rescale - mean) / std`, in one channel or three."""

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    rescale: float = 1 / 255


class Processor(NamedTuple):
    """None stands for what is not known."""

    pixels: tuple[float, float] | None = None
    """The lowest and the highest value that it gives a pixel."""
    normalizes_sound: bool | None = None
    """Whether it scales each waveform to a variance of 1."""
    normalization: Normalization | None = None
    merge: int = 2
    """A square of `merge` by `merge` patches is stored together."""


def tiles_of(config: Mapping[str, Any]) -> Tiles | None:
    kind, vision = config.get("model_type"), config.get("vision_config") or {}
    with suppress(*_MALFORMED):
        if kind in ("gemma3", "internvl"):
            key = "mm_tokens_per_image" if kind == "gemma3" else "image_seq_length"
            return Tiles(int(config[key]))
        if kind in ("blip-2", "instructblip"):
            return Tiles(int(config["num_query_tokens"]))
        patches = int(vision.get("image_size", 224) // vision["patch_size"]) ** 2
        if kind in ("idefics3", "smolvlm"):
            return Tiles(patches // int(config["scale_factor"]) ** 2, skips_blank=True)
        if kind == "paligemma":
            return Tiles(patches)
        if kind == "llava":  # Its `image_seq_length` is often left at the default.
            class_tokens = {"clip_vision_model": 1, "siglip_vision_model": 0}
            drops_first = config.get("vision_feature_select_strategy", "default") == "default"
            return Tiles(patches + class_tokens[vision["model_type"]] - drops_first)
    return None


def subsampling_of(config: Mapping[str, Any]) -> Subsampling | None:
    """A base model counts too, since it gets its CTC head when it is loaded for fine-tuning."""
    if config.get("is_encoder_decoder"):
        return None
    with suppress(*_MALFORMED):
        adapter = []
        if config.get("add_adapter"):
            adapter = [(1, config["adapter_stride"])] * config["num_adapter_layers"]
        if config.get("model_type") == "wav2vec2-bert":
            layers, width = adapter, config["feature_projection_input_dim"]
        elif config.get("model_type") == "parakeet_ctc":
            encoder = config["encoder_config"]
            count = int(math.log2(encoder["subsampling_factor"]))
            layers = [(1, encoder["subsampling_conv_stride"])] * count
            width = encoder["num_mel_bins"]
        else:
            layers = [*zip(config["conv_kernel"], config["conv_stride"], strict=True), *adapter]
            width = 1
        if all(type(size) is int and size > 0 for layer in [*layers, [width]] for size in layer):
            return Subsampling(tuple(layers), width)
    return None


def processor_of(settings: Mapping[str, Any]) -> Processor:
    """From the settings of an image processor or a feature extractor."""
    normalizes = settings.get("do_normalize", True)
    if settings.get("feature_size") == 1 and "sampling_rate" in settings:
        return Processor(normalizes_sound=bool(normalizes))
    if any(settings.get(key) for key in ("offset", "rescale_offset", "include_top")):
        return Processor()  # These take further steps.
    with suppress(*_MALFORMED):
        rescales = settings.get("do_rescale", True)
        rescale = float(settings.get("rescale_factor", 1 / 255) if rescales else 1)
        if not normalizes and "do_rescale" not in settings:
            return Processor()
        stated = (settings["image_mean"], settings["image_std"]) if normalizes else (0, 1)
        mean, std = (np.array(each, float).ravel() for each in stated)
        ends = (np.array([[0.0], [255 * rescale]]) - mean) / std
        if np.isfinite(ends).all():
            colours = Normalization("the processor's colours", tuple(mean), tuple(std), rescale)
            merge = settings.get("merge_size")
            return Processor(
                (float(ends.min()), float(ends.max())),
                normalization=colours if ends.shape[1] in (1, 3) and rescale else None,
                merge=merge if type(merge) is int and merge > 0 else 2,
            )
    return Processor()
