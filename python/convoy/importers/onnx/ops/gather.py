"""Ops that index one tensor with another."""

from __future__ import annotations

import math

import numpy as np

from convoy.dialect.composites import along, reshape, slice_axis
from convoy.dialect.errors import require
from convoy.dialect.expr import Arg, Expr, call
from convoy.dialect.ops import Concat, Gather, GatherElements, GatherND, constant, elementwise
from convoy.dialect.types import I64, Array, Value, shape_of
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.ops.constants import require_generable
from convoy.importers.onnx.ops.elementwise import cast
from convoy.importers.onnx.registry import Bounded, imports
from convoy.importers.onnx.tensor import Tensor, capacities, common_dim


def _require_in_range(indices: Array, extents: int | tuple[int, ...]) -> None:
    limit = np.asarray(extents)
    inside = (-limit <= indices) & (indices < limit)
    require(inside.all(), f"an index is out of range for an extent of {extents}")


def _safe_indices(indices: Tensor, source: Tensor, is_bounded: bool | Value) -> Value:
    """Padding becomes index 0. Along the source's bounded axis, only valid rows are in range."""
    require(indices.dtype.kind == "i", f"indices must be int32 or int64, not {indices.dtype}")
    if is_bounded is False or source.length is None:
        return indices.filled()
    wrapped = Expr.parse("where(lt(x0, 0), add(x0, x1), x0)")
    inside = call("bit_and", call("ge", wrapped, 0), call("lt", wrapped, Arg(1)))
    checked = call("where", inside, wrapped, max(source.shape))  # Past the capacity: an error.
    operands = [cast(indices.value, I64), source.length.value]
    if is_bounded is not True:
        checked, operands = call("where", Arg(2), checked, Arg(0)), [*operands, is_bounded]
    return Tensor.of(elementwise(checked, *operands), indices.dims).filled()


@imports("Gather", bounded=Bounded.HANDLED)
def gather(node: Node) -> Tensor:
    source, indices, axis = node.tensor(0), node.tensor(1), node.axis(0)
    dims = [*source.dims[:axis], *indices.dims, *source.dims[axis + 1 :]]
    picked = _safe_indices(indices, source, source.axis == axis)
    known = None if source.axis == axis else node.known(1)
    if known is not None:
        _require_in_range(known, source.shape[axis])
        if known.size == 1:
            one = slice_axis(source.value, axis, int(known.flat[0]) % source.shape[axis], 1)
            return source.moved(reshape(one, capacities(dims)), dims)
    zeroed = source.zeroed and source.axis != axis
    return Tensor.of(Gather(source.value, picked, axis).build(), dims, zeroed=zeroed)


@imports("GatherElements", bounded=Bounded.HANDLED)
def gather_elements(node: Node) -> Tensor:
    source, indices, axis = node.tensor(0), node.tensor(1), node.axis(0)
    result = GatherElements(source.value, _safe_indices(indices, source, source.axis == axis), axis)
    value = result.build()
    if source.axis is not None and source.axis != axis:
        common_dim([source.dims[source.axis], indices.dims[source.axis]])
    return Tensor.of(value, indices.dims)


@imports("GatherND", bounded=Bounded.HANDLED)
def gather_nd(node: Node) -> Tensor:
    source, indices, batch = node.tensor(0), node.tensor(1), node.attributes.int("batch_dims", 0)
    GatherND(source.value, indices.value, batch).infer()
    indices.require_static([indices.rank - 1])
    indexed = range(batch, batch + indices.shape[-1])
    for pair in zip(source.dims[:batch], indices.dims, strict=False):
        common_dim(pair)
    is_bounded: bool | Value = False
    if source.axis in indexed:
        flags = constant(np.array([axis == source.axis for axis in indexed]))
        is_bounded = along(flags, indices.rank - 1, indices.rank)
    value = GatherND(source.value, _safe_indices(indices, source, is_bounded), batch).build()
    return Tensor.of(value, [*indices.dims[:-1], *source.dims[indexed.stop :]])


@imports("ScatterND", limits="Constant indices, and no reduction.")
def scatter_nd(node: Node) -> Value:
    """PyTorch exports an assignment to a slice as this. It is a gather from both operands."""
    node.attributes.choice("reduction", "none")
    shape, indices = shape_of(node[0]), node.array(1, "indices")
    rows = GatherND(node[0], node[1]).infer().shape
    require(shape_of(node[2]) == rows, f"the updates must have shape {rows}")
    outer, inner = shape[: indices.shape[-1]], math.prod(shape[indices.shape[-1] :])
    _require_in_range(indices, outer)
    kept, updated = math.prod(outer), math.prod(indices.shape[:-1])
    require_generable(kept)
    origin = np.arange(kept, dtype=np.int32).reshape(outer)
    origin[tuple(indices.reshape(updated, len(outer)).T)] = kept + np.arange(updated)
    both = Concat((reshape(node[0], (kept, inner)), reshape(node[2], (updated, inner))), 0).build()
    return reshape(Gather(both, constant(origin.ravel()), 0).build(), shape)
