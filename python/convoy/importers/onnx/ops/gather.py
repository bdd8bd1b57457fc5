"""Ops that index one tensor with another."""

from __future__ import annotations

import numpy as np

from convoy.dialect.composites import along, reshape, slice_axis
from convoy.dialect.errors import require
from convoy.dialect.expr import Arg, Expr, call
from convoy.dialect.extent import capacity, least
from convoy.dialect.ops import Gather, GatherElements, GatherND, constant, elementwise
from convoy.dialect.types import I64, Array, Shape, Value
from convoy.importers.onnx.lengths import as_value, rooms
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.ops.elementwise import cast
from convoy.importers.onnx.registry import Bounded, imports
from convoy.importers.onnx.tensor import Tensor, common_dim


def _are_in_range(indices: Array, extents: int | tuple[int, ...]) -> bool:
    limit = np.asarray([*map(least, extents)] if isinstance(extents, tuple) else least(extents))
    return bool(((-limit <= indices) & (indices < limit)).all())


def require_in_range(indices: Array, extents: int | tuple[int, ...]) -> None:
    require(_are_in_range(indices, extents), f"an index is out of range for an extent of {extents}")


def safe_indices(node: Node, indices: Tensor, source: Tensor, axis: int) -> Value:
    """Indices into one axis, such that a gather fails only where the model's own would."""
    return _safe(node, indices, source, source.shape[axis], source.axis == axis)


def safe_rows(node: Node, indices: Tensor, source: Tensor, first: int) -> Value:
    """The same for rows of coordinates, which start at the axis `first`."""
    indices.require_static([indices.rank - 1])
    indexed = range(first, first + indices.shape[-1])
    is_bounded: bool | Value = False
    if source.axis in indexed:
        flags = constant(np.array([axis == source.axis for axis in indexed]))
        is_bounded = along(flags, indices.rank - 1, indices.rank)
    return _safe(node, indices, source, source.shape[first : indexed.stop], is_bounded)


def _safe(
    node: Node, indices: Tensor, source: Tensor, extents: int | Shape, is_bounded: bool | Value
) -> Value:
    """Padding becomes index 0, and so does every index in a branch that is not taken.

    Along the source's bounded axis, only valid rows are in range.
    """
    require(indices.dtype.kind == "i", f"indices must be int32 or int64, not {indices.dtype}")
    guards, session = node.session.guards, node.session
    if is_bounded is False or source.length is None:
        known = session.folder.contents(indices.value) if guards else None
        if (
            isinstance(known, np.ndarray)
            and known.dtype != object
            and _are_in_range(known, extents)
        ):
            return indices.value
        value = indices.filled()
    else:
        wrapped = Expr.parse("where(lt(x0, 0), add(x0, x1), x0)")
        inside = call("bit_and", call("ge", wrapped, 0), call("lt", wrapped, Arg(1)))
        checked = call(
            "where", inside, wrapped, max(map(capacity, source.shape))
        )  # Past the capacity: an error.
        operands = [cast(indices.value, I64), as_value(source.length)]
        if is_bounded is not True:
            checked, operands = call("where", Arg(2), checked, Arg(0)), [*operands, is_bounded]
        value = Tensor.of(elementwise(checked, *operands), indices.dims).filled()
    return elementwise("where(x1, x0, 0)", value, guards[-1]) if guards else value


@imports("Gather", bounded=Bounded.HANDLED)
def gather(node: Node) -> Tensor:
    source, indices, axis = node.tensor(0), node.tensor(1), node.axis(0)
    dims = [*source.dims[:axis], *indices.dims, *source.dims[axis + 1 :]]
    picked = safe_indices(node, indices, source, axis)
    known = None if source.axis == axis else node.known(1)
    if known is not None and (picked == indices.value or not node.session.guards):
        extent = source.shape[axis]
        require_in_range(known, capacity(extent))
        if known.size == 1 and _are_in_range(known, extent):
            index = int(known.flat[0])
            one = slice_axis(source.value, axis, index + extent * (index < 0), 1)
            return source.moved(reshape(one, rooms(dims)), dims)
    zeroed = source.zeroed and source.axis != axis
    return Tensor.of(Gather(source.value, picked, axis).build(), dims, zeroed=zeroed)


@imports("GatherElements", bounded=Bounded.HANDLED)
def gather_elements(node: Node) -> Tensor:
    source, indices, axis = node.tensor(0), node.tensor(1), node.axis(0)
    result = GatherElements(source.value, safe_indices(node, indices, source, axis), axis)
    value = result.build()
    if source.axis is not None and source.axis != axis:
        common_dim([source.dims[source.axis], indices.dims[source.axis]])
    return Tensor.of(value, indices.dims)


@imports("GatherND", bounded=Bounded.HANDLED)
def gather_nd(node: Node) -> Tensor:
    source, indices, batch = node.tensor(0), node.tensor(1), node.attributes.int("batch_dims", 0)
    GatherND(source.value, indices.value, batch).infer()
    for pair in zip(source.dims[:batch], indices.dims, strict=False):
        common_dim(pair)
    value = GatherND(source.value, safe_rows(node, indices, source, batch), batch).build()
    return Tensor.of(value, [*indices.dims[:-1], *source.dims[batch + indices.shape[-1] :]])
