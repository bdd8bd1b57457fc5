"""ONNX's gathers. A negative index counts from the end; one out of range is an error."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.op import Op, define
from convoy.dialect.ops.movement import require_axis
from convoy.dialect.types import I32, I64, Array, Shape, TensorType, Value, type_of


def _index_shape(indices: Value) -> Shape:
    found = type_of(indices)
    require(found.dtype in (I32, I64), f"indices must be int32 or int64, not {found.dtype}")
    return found.shape


def _checked(indices: Array, extents: int | Shape) -> Array:
    limit = np.asarray(extents)
    inside = (-limit <= indices) & (indices < limit)
    require(inside.all(), f"an index is out of range for an extent of {extents}")
    return indices


@define("convoy.gather")
class Gather(Op):
    """Picks whole slices along `axis`; the axes of `indices` take its place."""

    input: Value
    indices: Value
    axis: int

    def infer(self) -> TensorType:
        source = type_of(self.input)
        require_axis(self.axis, source.rank)
        before, after = source.shape[: self.axis], source.shape[self.axis + 1 :]
        return TensorType.of(before + _index_shape(self.indices) + after, source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        source = arrays[self.input]
        indices = _checked(arrays[self.indices], source.shape[self.axis])
        return np.asarray(source.take(indices, self.axis))


@define("convoy.gather_elements")
class GatherElements(Op):
    """Each element of `indices` replaces its own coordinate along `axis`."""

    input: Value
    indices: Value
    axis: int

    def infer(self) -> TensorType:
        source, shape = type_of(self.input), _index_shape(self.indices)
        require_axis(self.axis, source.rank)
        require(
            len(shape) == source.rank
            and all(shape[a] <= source.shape[a] for a in range(source.rank) if a != self.axis),
            f"indices of shape {shape} do not fit the input {source.shape}",
        )
        return TensorType.of(shape, source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        source, indices = arrays[self.input], arrays[self.indices]
        coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
        coordinates[self.axis] = _checked(indices, source.shape[self.axis])
        return np.asarray(source[tuple(coordinates)])


@define("convoy.gather_nd")
class GatherND(Op):
    """The last axis of `indices` holds coordinates of the input's axes after `batch_dims`."""

    input: Value
    indices: Value
    batch_dims: int = 0

    def infer(self) -> TensorType:
        source, shape, batch = type_of(self.input), _index_shape(self.indices), self.batch_dims
        require(
            0 <= batch < len(shape)
            and 1 <= shape[-1] <= source.rank - batch
            and shape[:batch] == source.shape[:batch],
            f"indices of shape {shape} with {batch} batch axes do not fit the input {source.shape}",
        )
        return TensorType.of(shape[:-1] + source.shape[batch + shape[-1] :], source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        source, indices, batch = arrays[self.input], arrays[self.indices], self.batch_dims
        _checked(indices, source.shape[batch : batch + indices.shape[-1]])
        leading = np.indices(indices.shape[:-1], sparse=True)[:batch]
        return np.asarray(source[(*leading, *np.moveaxis(indices, -1, 0))])
