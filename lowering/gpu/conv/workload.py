"""A workload on one chip, and how its input is best packed there."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from convoy.dialect.extent import capacity, common_divisor, varies
from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.types import F16, F32, I8, I32, U8, DType, Shape, round_up
from convoy.lowering.gpu.chips import WIDEST_ACCESS_BYTES, WORD_BYTES, Chip
from convoy.lowering.gpu.conv.forms import Phases, as_plain_convolution
from convoy.lowering.schedule.workload import Workload


class Packing(NamedTuple):
    """How a kernel sees the channels of one pixel and group."""

    dtype: DType
    channels: int
    """With padding up to whole words. In a matmul it may vary."""
    piece: int
    """How many of them one aligned load fetches."""
    is_in_place: bool
    """Whether the input's layout can hold them so. If not, they are copied first."""

    @property
    def piece_bytes(self) -> int:
        return self.piece * self.dtype.itemsize


@dataclass(frozen=True)
class GpuWorkload(Workload):
    """Its geometry is always that of a plain grouped convolution: see `forms`."""

    chip: Chip = field(kw_only=True)
    has_residual: bool = field(default=False, kw_only=True)
    """Whether the epilogue loads a tensor. That sways the estimate, but is no part of the key."""
    _packings: dict[DType, Packing] = field(default_factory=dict, init=False, compare=False)

    @staticmethod
    def restating(workload: Workload, chip: Chip) -> GpuWorkload | None:
        """None if it is left to its formula. A zero point must fold into the bias."""
        g, dtype, is_constant = (
            workload.sizes,
            workload.input_dtype,
            workload.has_constant_weights,
        )
        is_narrow = dtype.kind in "iu" and dtype.itemsize <= 2
        if not (dtype == F32 or (is_narrow and (is_constant or not workload.has_zero_point))):
            return None
        if workload.transposed and not (is_constant and g.rows.dilation == g.columns.dilation == 1):
            return None
        restated = GpuWorkload(
            workload.kind,
            workload.geometry,
            workload.layout,
            dtype,
            workload.weight_dtype,
            workload.precision,
            is_constant,
            workload.has_zero_point,
            chip=chip,
        )
        return restated.with_sizes(
            as_plain_convolution(workload.kind, g, Phases.of(workload.kind, g))
        )

    def with_sizes(self, sizes: ConvGeometry) -> GpuWorkload:
        return replace(self, geometry=sizes.typical, varying=sizes if sizes.varies else None)

    @property
    def pixel_shape(self) -> Shape:
        """Of the result, for generators. The estimates go by `pixels`."""
        return self.sizes.batch, self.sizes.out_height, self.sizes.out_width

    @property
    def has_fixed_channels(self) -> bool:
        """Only a matmul of two computed tensors may not."""
        return not varies(self.sizes.in_channels, self.sizes.out_channels, self.sizes.groups)

    @property
    def pixels(self) -> int:
        return self.geometry.batch * self.geometry.out_height * self.geometry.out_width

    @property
    def filters(self) -> int:
        """Of one group."""
        return self.geometry.group_outputs

    @property
    def sums(self) -> int:
        return self.pixels * self.geometry.out_channels

    @property
    def is_bytes(self) -> bool:
        return self.input_dtype in (I8, U8) and self.weight_dtype in (I8, U8)

    @property
    def multiplies_halves(self) -> bool:
        return self.input_dtype == F32 and self.precision == "f16"

    @property
    def sum_dtype(self) -> DType:
        return F32 if self.input_dtype == F32 else I32

    @property
    def word_dtypes(self) -> tuple[DType, DType]:
        """What the input and the weights are multiplied as, outside tensor cores."""
        return (
            (self.input_dtype, self.weight_dtype)
            if self.is_bytes
            else (self.sum_dtype, self.sum_dtype)
        )

    def memory_bytes(self, element_bytes: int) -> int:
        """Of the input, the weights and the result together."""
        g = self.geometry
        read = min(g.batch * g.height * g.width, self.pixels * self.taps) * g.in_channels
        return (read + self.weight_count + self.sums * (1 + self.has_residual)) * element_bytes

    def packing(self, dtype: DType) -> Packing:
        if dtype not in self._packings:
            self._packings[dtype] = self._packing(dtype)
        return self._packings[dtype]

    def _packing(self, dtype: DType) -> Packing:
        channels, block = self.sizes.group_inputs, self.layout.block("C")
        word, widest = WORD_BYTES // dtype.itemsize, WIDEST_ACCESS_BYTES // dtype.itemsize
        # A block's padding may hold anything, but any integer times a zero weight is zero.
        uses_padding = dtype.kind != "f" and block % word == 0 and self.sizes.groups == 1
        stored = round_up(channels, word) if uses_padding else channels
        piece = common_divisor(widest, stored, block if self.layout.is_blocked else 0)
        if (
            dtype in (self.input_dtype, F16)
            and self.layout.axes[-1].letter == "C"
            and piece >= word
        ):
            return Packing(dtype, stored, piece, is_in_place=True)
        padded = round_up(channels, widest if capacity(channels) > widest else word)
        return Packing(dtype, padded, common_divisor(widest, padded), is_in_place=False)
