"""2-D pooling with the channels last."""

from __future__ import annotations

import math

from convoy.dialect.ops import Pool
from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.types import F32, I8, U8, dtype_of, lowest, shape_of
from convoy.dialect.window import Window
from convoy.lowering.cpu.module import CpuKernel
from convoy.lowering.cpu.sliding import Combine, SlidingStage, can_slide
from convoy.lowering.cpu.stage import Feed
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.value import Val, constant, larger

_PIXELS = 6
_MIN_CHANNELS = 4


def pool_geometry(op: Pool) -> ConvGeometry | None:
    """The pool as a depthwise window over `[..., H, W, C]`, if it is one."""
    shape, result = shape_of(op.input), shape_of(op.result)
    if len(shape) < 3 or shape[-1] < _MIN_CHANNELS or dtype_of(op.input) not in (F32, I8, U8):
        return None
    *leading, rows, columns, last = op.windows
    if any(window != Window() for window in (*leading, last)):
        return None
    batch, (height, width, channels) = math.prod(shape[:-3]), shape[-3:]
    geometry = ConvGeometry(
        batch, height, width, channels, channels, channels, rows, columns, *result[-3:-1]
    )
    return geometry if can_slide(geometry) else None


class PoolStage(SlidingStage):
    def __init__(self, kernel: CpuKernel, op: Pool, geometry: ConvGeometry) -> None:
        self.kind = op.kind
        dtype = dtype_of(op.input) if op.kind == "max" else F32
        feed = Feed(dtype, geometry.height, geometry.width, shift=op.zero_point)
        super().__init__(geometry, feed, kernel.target.vector_bytes // dtype.itemsize, _PIXELS)
        if op.kind == "mean":
            axes = range(len(op.window))[-3:-1]
            self.counts = [kernel.constant(op.counts(axis).astype(F32)) for axis in axes]

    def start(self, channels: Index) -> Val:
        dtype = self.feed.dtype
        return constant(lowest(dtype) if self.kind == "max" else 0, dtype, channels.lanes)

    def combiner(self, tap_row: Index, channels: Index, member: int) -> Combine:
        if self.kind == "max":
            return lambda total, inputs, _: larger(inputs, total)
        return lambda total, inputs, _: total + inputs

    def finish(self, total: Val, row: Index, column: Index, channels: Index) -> Val:
        if self.kind != "mean":
            return total
        return total / (self.counts[0][row,] * self.counts[1][column,])
