"""All that a schedule depends on."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from convoy.dialect.layout import Layout
from convoy.dialect.ops import constant_value
from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.types import F16, F32, I8, I32, U8, DType, dtype_of, round_up
from convoy.lowering.gpu.chips import WIDEST_ACCESS_BYTES, WORD_BYTES, Chip
from convoy.lowering.gpu.products.forms import Form


class Packing(NamedTuple):
    """How a kernel sees the channels of one pixel and group."""

    dtype: DType
    channels: int
    """With padding up to whole words."""
    piece: int
    """How many of them one aligned load fetches."""
    is_in_place: bool
    """Whether the input's layout can hold them so. If not, they are copied first."""

    @property
    def piece_bytes(self) -> int:
        return self.piece * self.dtype.itemsize


@dataclass(frozen=True)
class Workload:
    geometry: ConvGeometry
    layout: Layout
    input: DType
    weight: DType
    has_constant_weights: bool
    has_zero_point: bool
    precision: str
    chip: Chip
    _packings: dict[DType, Packing] = field(default_factory=dict, init=False, compare=False)

    @staticmethod
    def of(form: Form, precision: str, chip: Chip) -> Workload:
        op = form.op
        is_constant = constant_value(op.weight) is not None
        dtypes = dtype_of(op.input), dtype_of(op.weight)
        return Workload(
            form.geometry, form.layout, *dtypes, is_constant, op.zero_point != 0, precision, chip
        )

    @property
    def pixels(self) -> int:
        return self.geometry.batch * self.geometry.out_height * self.geometry.out_width

    @property
    def filters(self) -> int:
        """Of one group."""
        return self.geometry.group_outputs

    @property
    def taps(self) -> int:
        return self.geometry.rows.size * self.geometry.columns.size

    @property
    def sums(self) -> int:
        return self.pixels * self.geometry.out_channels

    @property
    def is_bytes(self) -> bool:
        return self.input in (I8, U8) and self.weight in (I8, U8)

    @property
    def sum_dtype(self) -> DType:
        return F32 if self.input == F32 else I32

    @property
    def is_supported(self) -> bool:
        """The rest is left to the formula. A zero point must fold into the bias."""
        is_narrow = self.input.kind in "iu" and self.input.itemsize <= 2
        folds = self.has_constant_weights or not self.has_zero_point
        return self.input == F32 or (is_narrow and folds)

    @property
    def word_dtypes(self) -> tuple[DType, DType]:
        """What the input and the weights are multiplied as, outside tensor cores."""
        return (self.input, self.weight) if self.is_bytes else (self.sum_dtype, self.sum_dtype)

    def packing(self, dtype: DType) -> Packing:
        if dtype not in self._packings:
            self._packings[dtype] = self._packing(dtype)
        return self._packings[dtype]

    def _packing(self, dtype: DType) -> Packing:
        channels, block = self.geometry.group_inputs, self.layout.block("C")
        word, widest = WORD_BYTES // dtype.itemsize, WIDEST_ACCESS_BYTES // dtype.itemsize
        # A block's padding may hold anything, but any integer times a zero weight is zero.
        uses_padding = dtype.kind != "f" and block % word == 0 and self.geometry.groups == 1
        stored = round_up(channels, word) if uses_padding else channels
        piece = math.gcd(widest, stored, block if self.layout.is_blocked else 0)
        if dtype in (self.input, F16) and self.layout.axes[-1].letter == "C" and piece >= word:
            return Packing(dtype, stored, piece, is_in_place=True)
        padded = round_up(channels, widest if channels > widest else word)
        return Packing(dtype, padded, math.gcd(widest, padded), is_in_place=False)
