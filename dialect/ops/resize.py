"""Resampling."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.op import Op, define
from convoy.dialect.types import F32, Array, Shape, TensorType, Value, shape_of, type_of

_Coordinates = Callable[[Any, Any, Any, Any], Any]

# Where output position x lies in the input, given the scale and the old and new extents.
COORDINATES: dict[str, _Coordinates] = {
    "half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda x, scale, old, new: (
        old / 2 * (1 - new / (scale * old)) + (x + 0.5) / scale - 0.5
    ),
    "pytorch_half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5 if new > 1 else x,
    "align_corners": lambda x, scale, old, new: x * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda x, scale, old, new: x / scale,
    "tf_half_pixel_for_nn": lambda x, scale, old, new: (x + 0.5) / scale,
}
TIE = 0.5 + 1e-6  # As in onnxruntime: float32 can just miss a half that should be exact.
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.floor(x) + (x - np.floor(x) > TIE),
    "round_prefer_ceil": lambda x: np.ceil(x) - (np.ceil(x) - x > TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@define("convoy.resize")
class Resize(Op):
    """ONNX's Resize in `nearest` or `linear` mode, over any axes.

    `scales` has one factor for each axis, and defaults to the ratio of the shapes.
    """

    input: Value
    shape: Shape
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    scales: tuple[float, ...] = ()

    @property
    def resized_axes(self) -> list[int]:
        scales = self.scales or (1,) * len(self.shape)
        axes = enumerate(zip(shape_of(self.input), self.shape, scales, strict=False))
        return [axis for axis, (old, new, scale) in axes if old != new or scale != 1]

    def places(self, old: int, new: int, scale: float) -> Array:
        """Where in an axis of the input each position of the result lies."""
        positions = np.arange(new, dtype=F32)  # Runtimes use float32, and ties depend on it.
        where = COORDINATES[self.coordinates](positions, scale, old, new)
        if self.mode == "nearest":
            where = ROUNDINGS[self.rounding](where)
        return np.asarray(np.clip(where, 0, old - 1))

    def samples(self, axis: int) -> tuple[Array, Array, Array]:
        """For each position along `axis`: its two neighbours, and the weight of the second."""
        old, new = shape_of(self.input)[axis], self.shape[axis]
        where = self.places(old, new, self.scales[axis] if self.scales else new / old)
        first = np.floor(where)
        return first.astype(np.int32), np.ceil(where).astype(np.int32), where - first

    def infer(self) -> TensorType:
        source = type_of(self.input)
        require(self.mode in ("nearest", "linear"), f"mode {self.mode!r} is not nearest or linear")
        require(self.coordinates in COORDINATES, f"unknown coordinate mode {self.coordinates!r}")
        require(self.rounding in ROUNDINGS, f"unknown rounding {self.rounding!r}")
        require(len(self.shape) == source.rank, f"cannot resize {source.shape} to {self.shape}")
        require(source.size and all(self.shape), "cannot resize from or to an empty tensor")
        require(
            len(self.scales) in (0, source.rank) and all(0 < s < math.inf for s in self.scales),
            "needs a positive scale for each axis",
        )
        require(self.mode == "nearest" or source.dtype == F32, "linear mode needs float32")
        return TensorType.of(self.shape, source.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        result = arrays[self.input]
        for axis in self.resized_axes:
            first, second, weight = self.samples(axis)
            low, high = result.take(first, axis), result.take(second, axis)
            weight = weight.reshape(-1, *[1] * (result.ndim - axis - 1))
            result = low if self.mode == "nearest" else low * (1 - weight) + high * weight
        return result
