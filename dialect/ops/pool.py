"""Pooling."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.op import define
from convoy.dialect.ops.elementwise import Fusable
from convoy.dialect.types import BOOL, F16, F32, Array, TensorType, Value, lowest, type_of
from convoy.dialect.window import Window, taps, windows


@define("convoy.pool")
class Pool(Fusable):
    """The `max`, `sum` or `mean` of a sliding window, with one entry in each list for each axis.

    So it has no layout: channels and batch have a window of 1. Padding never takes part. A mean
    divides by the taps inside the input grown by `counted_pads`. Sums and means of integers are
    float32, and are taken after subtracting `zero_point`.
    """

    input: Value
    kind: str
    window: tuple[int, ...]
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    counted_pads: tuple[int, ...] = ()
    zero_point: int = 0

    @property
    def windows(self) -> tuple[Window, ...]:
        ones, zeros = (1,) * len(self.window), (0, 0) * len(self.window)
        return windows(
            self.window, self.strides or ones, self.dilations or ones, self.pads or zeros
        )

    def counts(self, axis: int) -> Array:
        """For each position along `axis`, how many of its taps a mean counts (at least 1)."""
        window, extent = self.windows[axis], type_of(self.input).shape[axis]
        before, after = self.counted_pads[axis :: len(self.window)] or (0, 0)
        first = np.arange(window.positions(extent)) * window.stride - window.before
        skipped = np.maximum(-((first + before) // window.dilation), 0)
        reached = np.minimum(-((first - extent - after) // window.dilation), window.size)
        return np.asarray(np.maximum(reached - skipped, 1))

    def infer_sum(self) -> TensorType:
        source = type_of(self.input)
        require(self.kind in ("max", "sum", "mean"), f"{self.kind!r} is not max, sum or mean")
        require(
            len(self.window) == source.rank > 0, f"needs a window for each of {source.rank} axes"
        )
        require(len(self.counted_pads) in (0, 2 * source.rank), "counted_pads must be like pads")
        require(source.dtype not in (BOOL, F16), f"cannot pool {source.dtype}")
        require(source.size, "the input is empty")
        keeps_type = self.kind == "max" or source.dtype.kind == "f"
        require(not (keeps_type and self.zero_point), "only sums of integers have a zero point")
        shape = map(Window.positions, self.windows, source.shape)
        return TensorType.of(shape, source.dtype if keeps_type else F32)

    def evaluate_sum(self, arrays: Mapping[Value, Array]) -> Array:
        source = arrays[self.input]
        if self.kind == "max":
            seen = (each for _, each in taps(source, self.windows, lowest(source.dtype)))
            return functools.reduce(np.maximum, seen)
        centred = source.astype(np.float64) - self.zero_point
        total = np.asarray(sum(each for _, each in taps(centred, self.windows, 0)))
        if self.kind == "mean":
            total /= functools.reduce(np.multiply, np.ix_(*map(self.counts, range(source.ndim))))
        return total
