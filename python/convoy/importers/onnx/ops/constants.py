"""Ops that make a tensor from nothing, pass one on, or choose at compile time."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from onnx import AttributeProto

from convoy.dialect.composites import broadcast, reshape
from convoy.dialect.errors import InvalidOp, require
from convoy.dialect.extent import capacity, maximum, varies
from convoy.dialect.ops import constant, elementwise
from convoy.dialect.primitives import cast_name
from convoy.dialect.side_tables import spend
from convoy.dialect.types import BOOL, F32, I64, TensorType, Value
from convoy.importers.onnx.boundary import constant_tensor, stored_tensor
from convoy.importers.onnx.lengths import counting, room, rooms
from convoy.importers.onnx.loading import dtype_from_code
from convoy.importers.onnx.node import Node, as_extent
from convoy.importers.onnx.ops.shapes import extents
from convoy.importers.onnx.registry import Bounded, imports
from convoy.importers.onnx.symbolic import compute, is_symbolic
from convoy.importers.onnx.tensor import Tensor

_TENSORS = {"value": AttributeProto.TENSOR, "sparse_value": AttributeProto.SPARSE_TENSOR}
_LITERALS = {
    "value_float": (AttributeProto.FLOAT, F32),
    "value_floats": (AttributeProto.FLOATS, F32),
    "value_int": (AttributeProto.INT, I64),
    "value_ints": (AttributeProto.INTS, I64),
}


def require_generable(count: int, itemsize: int = I64.itemsize) -> None:
    """Tables that the importer computes take memory that the model's file did not pay for."""
    spend(capacity(count) * itemsize, f"a table of {capacity(count)} elements")


@imports("Constant")
def constant_node(node: Node) -> Tensor | Value:
    for name, kind in _TENSORS.items():
        if name in node.attributes:
            return stored_tensor(node.session.reader, node.attributes.get(name, kind), node.name)
    for name, (kind, dtype) in _LITERALS.items():
        if name in node.attributes:
            return constant(np.array(node.attributes.get(name, kind), dtype), node.name)
    raise InvalidOp("needs a numeric value")


@imports("ConstantOfShape", bounded=Bounded.HANDLED)
def constant_of_shape(node: Node) -> Tensor:
    fill = np.zeros((), F32)
    if "value" in node.attributes:
        fill = node.session.reader.read(node.attributes.get("value", AttributeProto.TENSOR))
        require(fill.size == 1, "the value must have one element")
    dims = extents(node.dims(0, "the shape"))
    scalar = constant_tensor(fill.reshape((1,) * len(dims)))
    result = Tensor.of(broadcast(scalar.value, rooms(dims)), dims)
    return dataclasses.replace(result, half=scalar.half)


@imports("Range", limits="The operands must follow from shapes.", bounded=Bounded.HANDLED)
def range_node(node: Node) -> Tensor:
    require(all(math.prod(each.shape) == 1 for each in node.tensors), "needs scalar operands")
    start, limit, step = (node.numbers(*each)[0] for each in enumerate(("start", "limit", "delta")))
    require(step.value != 0, "delta must not be zero")
    if start.dtype.kind == "f":
        count = compute("ceil(div(to_f64(sub(x1, x0)), to_f64(x2)))", start, limit, step)
        length = maximum(as_extent(count, "limit"), 0)
    else:
        first, last, stride = (as_extent(each.value, "limit") for each in (start, limit, step))
        length = maximum(-((first - last) // stride), 0)
    if varies(room(length)) or is_symbolic(start.value) or is_symbolic(step.value):
        formula = f"add(mul({cast_name(start.dtype)}(x0), x1), x2)"
        scalars = (reshape(node[position], ()) for position in (2, 0))
        return Tensor.of(elementwise(formula, counting(length), *scalars), [length])
    require_generable(length, start.dtype.itemsize)
    values = np.arange(capacity(length), dtype=start.dtype)
    values *= step.value  # In place, so as to take no more than was counted.
    values += start.value
    return Tensor.of(constant(values, node.name), [length])


@imports("EyeLike")
def eye_like(node: Node) -> Tensor:
    source = node.tensor(0)
    require(source.rank == 2, "the input must be a matrix")
    code = node.attributes.int("dtype", 0)
    result = TensorType.of(source.shape, dtype_from_code(code) if code else source.dtype)
    require_generable(result.size, F32.itemsize + result.dtype.itemsize)
    rows, columns = source.shape
    return constant_tensor(np.eye(rows, columns, node.attributes.int("k", 0), result.dtype))


@imports("Identity", bounded=Bounded.HANDLED, takes_sequence=True)
def identity(node: Node) -> Tensor:
    return node.tensor(0)


@imports("Dropout", limits="Inference only.", bounded=Bounded.HANDLED)
def dropout(node: Node) -> list[Tensor]:
    if node.has(2) and node.array(2, "training_mode").any():
        require(node.has(1) and not node.array(1, "ratio").any(), "training is not supported")
    source = node.tensor(0)
    if node.output_count < 2:
        return [source]
    kept = constant(np.ones((1,) * source.rank, BOOL if node.opset >= 10 else source.dtype))
    return [source, Tensor.of(broadcast(kept, source.shape), source.dims)]
