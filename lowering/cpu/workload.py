"""A convolution or matmul reduced to what decides its schedule. Tuning logs are keyed by this."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convoy.dialect.op import Op
from convoy.dialect.ops import Convolution, ConvTranspose, MatMul, constant_value
from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import F32, I8, I16, U8, Array, DType, highest, lowest, type_of
from convoy.dialect.window import Window


@dataclass(frozen=True)
class Workload:
    """A matmul counts as a 1x1 convolution over an image one pixel wide."""

    geometry: ConvGeometry
    transposed: bool
    input_dtype: DType
    weight_dtype: DType
    sum_bits: int = 0
    """For integers: the weights prove that every sum of products fits this many signed bits."""
    largest_weight: int = 0
    """For integers: the largest magnitude."""
    accumulator: str = ""

    @property
    def is_integer(self) -> bool:
        return self.input_dtype != F32

    @property
    def taps(self) -> int:
        return self.geometry.rows.size * self.geometry.columns.size

    @property
    def is_depthwise(self) -> bool:
        return self.geometry.groups > 1 and self.geometry.group_inputs == 1

    @property
    def weight_count(self) -> int:
        return self.taps * self.geometry.group_inputs * self.geometry.out_channels

    @property
    def flops(self) -> int:
        g = self.geometry
        pixels = g.height * g.width if self.transposed else g.out_height * g.out_width
        return 2 * g.batch * pixels * self.weight_count

    @property
    def key(self) -> str:
        g = self.geometry
        windows = (
            f"k{w.size}s{w.stride}d{w.dilation}p{w.before},{w.after}" for w in (g.rows, g.columns)
        )
        return " ".join(
            [
                "conv_transpose" if self.transposed else "conv",
                f"{self.input_dtype}*{self.weight_dtype}",
                f"{g.batch}x{g.height}x{g.width}x{g.in_channels}",
                f"{g.out_height}x{g.out_width}x{g.out_channels}",
                *windows,
                f"g{g.groups}",
            ]
        )


def workload_of(op: Op) -> Workload | None:
    """None for an op that the tuned kernels do not take: they pack weights at compile time."""
    if not isinstance(op, Linear):
        return None
    source, weight = type_of(op.input), type_of(op.weight)
    constants = all(constant_value(v) is not None for v in (op.weight, op.bias) if v is not None)
    if not (constants and source.size and weight.size and source.dtype in (F32, I8, U8, I16)):
        return None
    if isinstance(op, Convolution):
        geometry = op.geometry
    elif weight.rank == 2:
        rows, (inputs, outputs) = math.prod(source.shape[:-1]), weight.shape
        geometry = ConvGeometry(1, rows, 1, inputs, outputs, 1, Window(), Window(), rows, 1)
    else:
        return None
    bounds = (0, 0) if source.dtype == F32 else _integer_bounds(op, source.dtype)
    accumulator = str(op.schedule.get("accumulator", ""))
    transposed = isinstance(op, ConvTranspose)
    return Workload(geometry, transposed, source.dtype, weight.dtype, *bounds, accumulator)


def plain_weights(op: Linear) -> Array:
    """The constant weights as `[H, W, I, O]`."""
    stored = constant_value(op.weight)
    assert stored is not None
    if isinstance(op, MatMul):
        return stored[None, None]
    assert isinstance(op, Convolution)
    return op.weight_layout.unpack(stored, "HWIO", op.geometry.weight_extents)


def _integer_bounds(op: Linear, dtype: DType) -> tuple[int, int]:
    weights = plain_weights(op)
    positive = np.maximum(weights, 0).sum((0, 1, 2), dtype=np.int64)
    negative = -np.minimum(weights, 0).sum((0, 1, 2), dtype=np.int64)
    above, below = int(highest(dtype)) - op.zero_point, op.zero_point - int(lowest(dtype))
    extremes = positive * above + negative * below, positive * below + negative * above
    return int(np.max(extremes)).bit_length() + 1, max(int(weights.max()), -int(weights.min()))
