"""Ops that move elements without computing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.layout import Layout
from convoy.dialect.op import Op, define
from convoy.dialect.types import Array, Shape, TensorType, Value, shape_of, type_of, with_extent

PAD_MODES = ("constant", "edge", "reflect", "wrap")


def require_axis(axis: int, rank: int) -> None:
    require(0 <= axis < rank, f"axis {axis} is out of range for rank {rank}")


@define("convoy.reshape")
class Reshape(Op):
    """The same elements in the same order, under another shape."""

    input: Value
    shape: Shape

    def infer(self) -> TensorType:
        source = type_of(self.input)
        require(
            math.prod(self.shape) == source.size, f"cannot reshape {source.shape} to {self.shape}"
        )
        return TensorType.of(self.shape, source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        return arrays[self.input].reshape(self.shape)


@define("convoy.transpose")
class Transpose(Op):
    """Axis `i` of the result is axis `permutation[i]` of the input."""

    input: Value
    permutation: tuple[int, ...]

    def infer(self) -> TensorType:
        source = type_of(self.input)
        require(
            sorted(self.permutation) == list(range(source.rank)),
            f"{self.permutation} is not a permutation of {source.rank} axes",
        )
        return TensorType.of((source.shape[axis] for axis in self.permutation), source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        return arrays[self.input].transpose(self.permutation)


@define("convoy.layout_transform")
class LayoutTransform(Op):
    """Moves a tensor from layout `source` to `target`, filling padded blocks with zeros.

    If the source is padded, `extents` gives the true extents in the order of its capitals.
    """

    input: Value
    source: Layout
    target: Layout
    extents: tuple[int, ...] = ()

    @property
    def logical_extents(self) -> dict[str, int]:
        if self.extents:
            return dict(zip(self.source.letters, self.extents, strict=True))
        return self.source.extents(shape_of(self.input))

    def infer(self) -> TensorType:
        source, letters = type_of(self.input), self.source.letters
        require(
            set(letters) == set(self.target.letters),
            f"layouts {self.source} and {self.target} have different axes",
        )
        require(len(self.extents) in (0, len(letters)), f"needs {len(letters)} extents")
        require(
            self.source.shape(self.logical_extents) == source.shape,
            f"extents {self.extents} in layout {self.source} do not give shape {source.shape}",
        )
        return TensorType.of(self.target.shape(self.logical_extents), source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        letters = self.source.letters
        plain = self.source.unpack(arrays[self.input], letters, self.logical_extents)
        return self.target.pack(plain, letters)


@define("convoy.broadcast")
class Broadcast(Op):
    """Repeats the input along its axes of extent 1."""

    input: Value
    shape: Shape

    def infer(self) -> TensorType:
        source = type_of(self.input)
        require(
            source.rank == len(self.shape)
            and all(old in (1, new) for old, new in zip(source.shape, self.shape, strict=True)),
            f"cannot broadcast {source.shape} to {self.shape}",
        )
        return TensorType.of(self.shape, source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        return np.broadcast_to(arrays[self.input], self.shape)


@define("convoy.slice")
class Slice(Op):
    """Element `i` of each axis is the input's `starts + i * steps`. Steps may be negative."""

    input: Value
    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    def infer(self) -> TensorType:
        source = type_of(self.input)
        lengths = {len(self.starts), len(self.steps), len(self.shape)}
        require(lengths == {source.rank}, "needs a start, a step and an extent for each axis")
        for start, step, count, extent in zip(
            self.starts, self.steps, self.shape, source.shape, strict=True
        ):
            inside = count == 0 or (
                0 <= start < extent and 0 <= start + (count - 1) * step < extent
            )
            require(
                step != 0 and inside,
                f"{count} elements from {start} in steps of {step} exceed an extent of {extent}",
            )
        return TensorType.of(self.shape, source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        open_ended = tuple(map(slice, self.starts, [None] * len(self.starts), self.steps))
        return np.asarray(arrays[self.input][open_ended][tuple(map(slice, self.shape))])


@define("tensor.concat")
class Concat(Op):
    """Joins the inputs along axis `dim`. It is upstream's op, which takes any number of them."""

    inputs: tuple[Value, ...]
    dim: int

    def infer(self) -> TensorType:
        require(self.inputs, "needs an input")
        types = [type_of(each) for each in self.inputs]
        for each in types:
            require_axis(self.dim, each.rank)
        require(
            len({(with_extent(each.shape, self.dim, 0), each.dtype) for each in types}) == 1,
            f"cannot join {', '.join(map(str, types))} along axis {self.dim}",
        )
        extent = sum(each.shape[self.dim] for each in types)
        return TensorType.of(with_extent(types[0].shape, self.dim, extent), types[0].dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        return np.concatenate([arrays[each] for each in self.inputs], self.dim)


@define("convoy.pad")
class Pad(Op):
    """Grows each axis. `pads` lists all the leading amounts, then all the trailing ones.

    `mode` is constant, edge, reflect or wrap. The constant is the scalar `value`, or zero.
    """

    input: Value
    pads: tuple[int, ...]
    mode: str = "constant"
    value: Value | None = None

    @property
    def pairs(self) -> list[tuple[int, int]]:
        rank = len(self.pads) // 2
        return list(zip(self.pads[:rank], self.pads[rank:], strict=True))

    def infer(self) -> TensorType:
        source = type_of(self.input)
        require(self.mode in PAD_MODES, f"mode {self.mode!r} is not one of {', '.join(PAD_MODES)}")
        require(len(self.pads) == 2 * source.rank, f"needs {2 * source.rank} pads")
        require(all(each >= 0 for each in self.pads), f"pads {self.pads} must not be negative")
        require(source.size or self.mode == "constant", f"cannot {self.mode}-pad an empty tensor")
        if self.value is not None:
            scalar = TensorType((), source.dtype)
            require(type_of(self.value) == scalar, f"the value must be a {scalar}")
        grown = (size + sum(pair) for size, pair in zip(source.shape, self.pairs, strict=True))
        return TensorType.of(grown, source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        options: dict[str, Any] = {"mode": self.mode}
        if self.mode == "constant" and self.value is not None:
            options["constant_values"] = arrays[self.value]
        source = arrays[self.input]
        return np.asarray(np.pad(source, self.pairs, **options)) if self.pads else source
