"""Reads a model's ports and metadata, without importing it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import onnx
from onnx import TensorProto, shape_inference

from convoy.dialect.errors import require
from convoy.importers.description import Description, ModelMetadata, NodeArg
from convoy.importers.onnx.boundary import declared_dtype, declared_sizes
from convoy.importers.onnx.loading import initializers_of, load_model, text

_NO_VERSION = 2**63 - 1


def describe(contents: bytes) -> Description:
    model = load_model(contents)
    graph, stored = model.graph, initializers_of(model.graph)
    require(graph.output, "the model has no outputs; is it cut short, or not ONNX?")
    inputs, outputs = [each for each in graph.input if each.name not in stored], graph.output
    if not all(each.type.tensor_type.HasField("shape") for each in outputs):
        with suppress(shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            outputs = shape_inference.infer_shapes(model).graph.output
    metadata = ModelMetadata(
        producer_name=text(model.producer_name),
        graph_name=text(graph.name),
        graph_description=text(graph.doc_string),
        domain=text(model.domain),
        description=text(model.doc_string),
        version=model.model_version if model.HasField("model_version") else _NO_VERSION,
        custom_metadata_map=metadata_of(model),
    )
    given = {dim.dim_param for each in (*inputs, *graph.output) for dim in _dims(each)}
    return Description(
        [_node_arg(each, given) for each in inputs],
        [_node_arg(each, given) for each in outputs],
        metadata,
        {text(each.name): declared_dtype(each).name for each in inputs},
        any(each.data_location == TensorProto.EXTERNAL for each in _tensors(graph)),
    )


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {text(each.key): text(each.value) for each in model.metadata_props}


def _dims(info: onnx.ValueInfoProto) -> list[onnx.TensorShapeProto.Dimension]:
    return list(info.type.tensor_type.shape.dim)


def _node_arg(info: onnx.ValueInfoProto, names: set[str]) -> NodeArg:
    """`names` are the model's own. Shape inference makes up others."""
    element = TensorProto.DataType.Name(info.type.tensor_type.elem_type).lower()
    shape = [
        size if isinstance(size, int) else dim.dim_param if dim.dim_param in names - {""} else None
        for size, dim in zip(declared_sizes(info), _dims(info), strict=True)
    ]
    return NodeArg(text(info.name), f"tensor({element})", shape)


def _tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for attribute in (each for node in graph.node for each in node.attribute):
        yield attribute.t
        yield from _tensors(attribute.g) if attribute.HasField("g") else ()
