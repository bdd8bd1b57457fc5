"""Selection by a mask, as in `boxes[scores > threshold]`. The result is bounded, like NMS's."""

from __future__ import annotations

import math

import numpy as np

from convoy.dialect.composites import along, reshape
from convoy.dialect.errors import require
from convoy.dialect.extent import capacity, minimum
from convoy.dialect.ops import Gather, Reduce, constant, elementwise
from convoy.dialect.types import I64, dense_strides
from convoy.importers.onnx.lengths import as_vector, new_count
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.ops.constants import require_generable
from convoy.importers.onnx.ops.selection import best_along
from convoy.importers.onnx.ops.shapes import reshaped
from convoy.importers.onnx.registry import Bounded, imports
from convoy.importers.onnx.tensor import Tensor, common_dim


def _selected(node: Node, position: int) -> Tensor:
    """The flat positions at which an input is not zero, in order."""
    mask = node.tensor(position)
    size = math.prod(mask.shape)
    known = node.known(position) if size else np.zeros(0)
    if known is not None:
        require_generable(size)
        return Tensor(constant(np.flatnonzero(known).astype(I64)))
    # Exporters repeat the op for each tensor that a mask cuts, and those must agree in length.
    if mask not in node.session.selections:
        flags = reshape(elementwise("to_u8(to_bool(x0))", mask.filled()), (size,))
        count = Reduce(elementwise("to_i64(x0)", flags), "sum", (0,)).build()
        length = minimum(new_count(reshape(count, ()), 0, capacity(size)), size)
        _, positions = best_along(flags, size, 0, True)  # Ties keep their order.
        node.session.selections[mask] = Tensor.of(positions, [length])
    return node.session.selections[mask]


@imports("NonZero", limits="The result has room for every element.", bounded=Bounded.HANDLED)
def non_zero(node: Node) -> Tensor:
    shape, selected = node.tensor(0).shape or (1,), _selected(node, 0)
    coordinates = along(selected.value, 1, 2)
    if len(shape) > 1:
        strides, extents = (along(as_vector(each), 0, 2) for each in (dense_strides(shape), shape))
        coordinates = elementwise("mod(div(x0, x1), x2)", coordinates, strides, extents)
    return Tensor.of(coordinates, [len(shape), *selected.dims])


@imports("Compress", limits="The result has room for every element.", bounded=Bounded.HANDLED)
def compress(node: Node) -> Tensor:
    source, mask = node.tensor(0), node.tensor(1)
    if "axis" not in node.attributes:
        source.require_static(range(source.rank))
        source = reshaped(source, [math.prod(source.shape)])
    axis = node.axis(0, source.rank)
    require(
        mask.rank == 1 and mask.shape[0] <= source.shape[axis],
        f"a condition of shape {mask.dims} does not fit axis {axis} of {source.dims}",
    )
    if source.axis == axis:
        common_dim([source.dims[axis], *mask.dims])
    selected, dims = _selected(node, 1), source.dims
    dims[axis : axis + 1] = selected.dims
    return Tensor.of(Gather(source.value, selected.value, axis).build(), dims)
