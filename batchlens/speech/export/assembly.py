"""Quantise and merge the traced graphs into the two ONNX files of an export."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from batchlens.speech.model_folder import cache_names

INLINE_BYTES = 1900 << 20  # A protobuf file cannot exceed 2 GB.
_HEAD = "head"


def save(model: ModelProto, path: Path) -> None:
    large = sum(len(weight.raw_data) for weight in model.graph.initializer) > INLINE_BYTES
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=large, location=f"{path.name}_data")


def quantised(path: Path) -> ModelProto:
    """int8 with a scale per channel. Call it before `merged`: the quantiser skips If branches."""
    from onnxruntime.quantization import quantize_dynamic

    target = path.with_stem(f"{path.stem}-int8")
    quantize_dynamic(
        path,
        target,
        ["MatMul"],
        per_channel=True,
        use_external_data_format=True,
        # Full-range products overflow on x86 processors that lack VNNI.
        reduce_range=True,
    )
    model = onnx.load(target)
    _share_head(model.graph)
    return model


def _share_head(graph: GraphProto) -> None:
    """Read tied embeddings from the int8 head, so that the float copy can be dropped."""
    position = next((n for n, node in enumerate(graph.node) if _HEAD in node.input), None)
    if position is None:
        return
    (_, ids), (embeddings,) = graph.node[position].input, graph.node[position].output
    nodes = [
        helper.make_node("Gather", [f"{_HEAD}_quantized", ids], ["token_codes"], axis=1),
        helper.make_node("Cast", ["token_codes"], ["token_values"], to=TensorProto.FLOAT),
        helper.make_node("Gather", [f"{_HEAD}_scale", ids], ["token_scales"]),
        helper.make_node("Mul", ["token_values", "token_scales"], [embeddings]),
    ]
    del graph.node[position]
    for node in reversed(nodes):
        graph.node.insert(position, node)
    del graph.initializer[[weight.name for weight in graph.initializer].index(_HEAD)]


def _renamed(graph: GraphProto, prefix: str, names: Mapping[str, str]) -> Iterator[NodeProto]:
    """Copies of the nodes, with `prefix` on their outputs and their inputs mapped by `names`."""
    names = {
        **names,
        **{name: prefix + name for node in graph.node for name in node.output if name},
    }
    for node in map(deepcopy, graph.node):
        node.name = prefix + node.output[0]
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        yield node


def _floats(name: str, shape: Any = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def merged(start: ModelProto, step: ModelProto, config: Any) -> ModelProto:
    """One decoder with two branches over the same weights: the first step, and every later one."""
    layers, heads = config.decoder_layers, config.decoder_attention_heads
    past, present = cache_names("past_key_values", layers), cache_names("present", layers)
    initial = cache_names("start", layers)
    weights = {weight.name: f"audio/{weight.name}" for weight in start.graph.initializer}
    for weight in start.graph.initializer:
        weight.name = weights[weight.name]
    first_inputs = {name: f"audio/{source}" for name, source in zip(past, initial, strict=True)}
    first = list(_renamed(start.graph, "audio/", weights))
    first += _renamed(step.graph, "first/", first_inputs)
    later = list(_renamed(step.graph, "later/", {}))
    # The caller keeps the audio's keys and values from the first step: copying them is slow.
    empty = numpy_helper.from_array(np.zeros((0, heads, 1, config.d_model // heads), np.float32))
    for name, source in zip(present, initial, strict=True):
        if ".encoder." in name:
            first.append(helper.make_node("Identity", [f"audio/{source}"], [f"first/{name}"]))
            later.append(helper.make_node("Constant", [], [f"later/{name}"], value=empty))
    outputs = ["logits", *present]
    branches: dict[str, Any] = {
        branch: helper.make_graph(nodes, name, [], [_floats(f"{name}/{o}") for o in outputs])
        for branch, name, nodes in (
            ("then_branch", "later", later),
            ("else_branch", "first", first),
        )
    }
    branch_node = helper.make_node("If", ["use_cache_branch"], outputs, "use_cache", **branches)
    graph = helper.make_graph([branch_node], "decoder", *_signature(past, present, config))
    model = helper.make_model(graph, opset_imports=step.opset_import, ir_version=step.ir_version)
    for weight in (*start.graph.initializer, *step.graph.initializer):
        model.graph.initializer.add().CopyFrom(weight)
    return model


def _signature(past: list[str], present: list[str], config: Any) -> tuple[list[Any], list[Any]]:
    heads, tokens = config.decoder_attention_heads, ["batch_size", "decoder_sequence_length"]

    def cache(name: str, length: str) -> onnx.ValueInfoProto:
        length = "encoder_sequence_length_out" if ".encoder." in name else length
        return _floats(name, ["batch_size", heads, length, config.d_model // heads])

    inputs = [
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, tokens),
        _floats("encoder_hidden_states", ["batch_size", "encoder_sequence_length", config.d_model]),
        *(cache(name, "past_decoder_sequence_length") for name in past),
        helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]),
    ]
    outputs = [cache(name, "past_decoder_sequence_length + 1") for name in present]
    return inputs, [_floats("logits", [*tokens, config.vocab_size]), *outputs]
