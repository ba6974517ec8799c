"""Whisper as three traced graphs: the encoder, the cache that decoding starts from, and a step.

The decoder's layers are walked here, because transformers' cache objects cannot be traced and
change with its releases. Every export is compared with transformers' own forward pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from batchlens.speech.model_folder import cache_names

OPSET = 18
# The sizes of the example inputs. None is 1, because tracing would fix that axis at 1.
_BATCH, _TOKENS, _PAST = 2, 3, 5


class _EncoderGraph(nn.Module):
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.encoder = whisper.model.encoder

    def forward(self, input_features: Tensor) -> Any:
        return self.encoder(input_features).last_hidden_state


def _heads(attention: Any, states: Any) -> Any:
    return states.unflatten(-1, (attention.num_heads, attention.head_dim)).transpose(1, 2)


def _attend(attention: Any, states: Tensor, key: Tensor, value: Tensor, mask: Any = None) -> Any:
    scores = _heads(attention, attention.q_proj(states) * attention.scaling) @ key.transpose(2, 3)
    weights = (scores if mask is None else scores + mask).softmax(-1)
    return attention.out_proj((weights @ value).transpose(1, 2).flatten(2))


class _InitialCacheGraph(nn.Module):
    """For each layer: empty self-attention keys and values, then those of cross-attention."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.layers = whisper.model.decoder.layers

    def forward(self, encoder_hidden_states: Tensor) -> list[Tensor]:
        cache = []
        for attention in (layer.encoder_attn for layer in self.layers):
            key = _heads(attention, attention.k_proj(encoder_hidden_states))
            value = _heads(attention, attention.v_proj(encoder_hidden_states))
            cache += [key[:, :, :0], value[:, :, :0], key, value]
        return cache


class _DecoderStepGraph(nn.Module):
    """Decodes any number of tokens, given a cache that may be empty."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.decoder = whisper.model.decoder
        # A tied matrix is most of a small model. It is stored once, the way that the head needs it.
        self.tied = torch.equal(whisper.proj_out.weight, self.decoder.embed_tokens.weight)
        self.head = nn.Parameter(whisper.proj_out.weight.T.contiguous())

    def forward(self, input_ids: Tensor, cache: list[Tensor]) -> list[Tensor]:
        key_positions = torch.arange(cache[0].shape[2] + input_ids.shape[1])
        positions = torch.arange(input_ids.shape[1]) + cache[0].shape[2]
        mask = torch.where(key_positions > positions[:, None], -torch.inf, 0.0)
        if self.tied:
            states = torch.unflatten(
                self.head.index_select(1, input_ids.flatten()).T, 0, input_ids.shape
            )
        else:
            states = self.decoder.embed_tokens(input_ids)
        states = states + self.decoder.embed_positions.weight.index_select(0, positions)
        present = []
        for number, layer in enumerate(self.decoder.layers):
            key, value, audio_key, audio_value = cache[4 * number : 4 * number + 4]
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(states)
            key = torch.cat([key, _heads(attention, attention.k_proj(normed))], 2)
            value = torch.cat([value, _heads(attention, attention.v_proj(normed))], 2)
            states = states + _attend(attention, normed, key, value, mask)
            normed = layer.encoder_attn_layer_norm(states)
            states = states + _attend(layer.encoder_attn, normed, audio_key, audio_value)
            normed = layer.final_layer_norm(states)
            states = states + layer.fc2(layer.activation_fn(layer.fc1(normed)))
            present += [key, value]
        return [self.decoder.layer_norm(states) @ self.head, *present]


def _trace(
    module: nn.Module, example: Any, axes: Any, names: Sequence[Sequence[str]], path: Path
) -> Path:
    with torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            example,
            dynamic_shapes=axes,
            input_names=names[0],
            output_names=names[1],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    program.save(path, external_data=True)
    return path


def trace_encoder(whisper: Any, folder: Path) -> Path:
    config = whisper.config
    features = torch.zeros(_BATCH, config.num_mel_bins, 2 * config.max_source_positions)
    names = ["input_features"], ["last_hidden_state"]
    axes = ({0: Dim("batch_size")},)
    return _trace(_EncoderGraph(whisper), (features,), axes, names, folder / "encoder.onnx")


def trace_initial_cache(whisper: Any, folder: Path) -> Path:
    config = whisper.config
    states = torch.zeros(_BATCH, config.max_source_positions, config.d_model)
    names = ["encoder_hidden_states"], cache_names("start", config.decoder_layers)
    axes = ({0: Dim("batch_size")},)
    return _trace(_InitialCacheGraph(whisper), (states,), axes, names, folder / "start.onnx")


def trace_step(whisper: Any, folder: Path) -> Path:
    config, dynamic = whisper.config, Dim.DYNAMIC
    layers, heads = config.decoder_layers, config.decoder_attention_heads
    lengths = [_PAST, _PAST, config.max_source_positions, config.max_source_positions] * layers
    cache = [torch.zeros(_BATCH, heads, length, config.d_model // heads) for length in lengths]
    example = torch.zeros(_BATCH, _TOKENS, dtype=torch.int64), cache
    axes = {0: dynamic, 1: dynamic}, [{0: dynamic, 2: dynamic}] * len(cache)
    inputs = ["input_ids", *cache_names("past_key_values", layers)]
    outputs = ["logits", *cache_names("present", layers, ["decoder"])]
    graph = _DecoderStepGraph(whisper)
    return _trace(graph, example, axes, (inputs, outputs), folder / "step.onnx")
