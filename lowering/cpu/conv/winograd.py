"""Winograd convolution. For a 3x3 kernel, (m + 2)^2 products give m^2 outputs, not 9 m^2.

Each axis has its own transform, so other kernel sizes, stride 2 and dilation work the same way.
A step transforms a block of tiles. For each group of the channels it then multiplies them by
the transformed weights, position by position, and transforms back with the epilogue applied.

For integers the transforms are scaled to whole numbers and the sums wrap. Dividing the scale out
modulo 2^32 gives the exact result, provided that it fits the bits that the scale leaves.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from convoy.dialect.types import I16, TensorType, ceil_div
from convoy.dialect.window import Window
from convoy.lowering.cpu.conv.algorithm import CpuAlgorithm, Parameters
from convoy.lowering.cpu.conv.stage import Stage
from convoy.lowering.cpu.conv.teams import Teamwork
from convoy.lowering.cpu.conv.tile import (
    cycles_per_step,
    most_pixels,
    tile_sizes,
)
from convoy.lowering.cpu.conv.toom_cook import (
    MAX_POINTS,
    TiledAxis,
    float_matrices,
    integer_matrices,
    points_needed,
)
from convoy.lowering.cpu.conv.traffic import spilled, with_weight_traffic
from convoy.lowering.cpu.conv.winograd_stages import (
    Blocking,
    InputStage,
    ProductStage,
    trailing_zeros,
)
from convoy.lowering.cpu.instructions import Dot, exact_zero_dot
from convoy.lowering.cpu.module import CpuKernel
from convoy.lowering.emit.memory import Tensor
from convoy.lowering.schedule.algorithm import Knobs

_BLOCKS = (6, 12, 18, 24, 36, 48, 72, 108)
_FEW_PIXELS = 6
_PHASE_CYCLES = 30_000  # A barrier and the first misses after it, for all of a team.
_MOST_BLOCKS_HANDED_OVER = 4
_INPUT_CYCLES = 6  # To copy and transform one vector of inputs.
_ROUNDING_HANDICAP = 1.05  # Tile 6 has five times the error of tile 4, so it must win clearly.
_MIN_CHANNELS_OF_OTHER_WINDOWS = 16  # They save less, which fewer channels never repay.


class Winograd(CpuAlgorithm):
    """Knobs: `tile` is m; a step has up to `block` tiles; a register tile has up to `pixels` tiles
    by `vectors` vectors; and up to `panels` of those are multiplied before transforming back."""

    name = "winograd"
    takes_varying_sizes = True
    why_single = "Winograd's larger tiles would magnify the rounding of halves"

    @functools.cached_property
    def dot(self) -> Dot:
        return exact_zero_dot(self.workload, self.target)

    def axes(self, tile: int) -> tuple[TiledAxis, TiledAxis]:
        def axis(window: Window, extent: int) -> TiledAxis:
            size = tile if window.size > 1 else 1
            if self.workload.is_integer:
                return TiledAxis(window, extent, size, integer_matrices(size, window.size))
            return TiledAxis(window, extent, size, float_matrices(size, window.size, window.stride))

        g = self.geometry
        return axis(g.rows, g.out_height), axis(g.columns, g.out_width)

    @property
    def _is_classic(self) -> bool:
        g = self.geometry
        return all((window.size, window.stride) == (3, 1) for window in (g.rows, g.columns))

    def _can_tile(self, tile: int) -> bool:
        workload, windows = self.workload, (self.geometry.rows, self.geometry.columns)
        if not workload.is_integer:
            return all(points_needed(tile, w.size, w.stride) <= MAX_POINTS for w in windows)
        if not self._is_classic or tile > 4 or workload.input_dtype == I16:
            return False
        matrices = integer_matrices(tile, 3)
        gain = np.abs(matrices.weight).sum(1).max() ** 2
        weights_fit = gain * workload.largest_weight <= np.iinfo(I16).max
        return bool(weights_fit) and workload.sum_bits + 2 * trailing_zeros(matrices.scale) <= 32

    @functools.cached_property
    def tiles_available(self) -> list[int]:
        return [tile for tile in (2, 4, 6) if self._can_tile(tile)]

    def applies(self) -> bool:
        g, windows = self.geometry, (self.geometry.rows, self.geometry.columns)
        return (
            g.groups == 1
            and not self.workload.transposed
            and all(w.stride == 1 or (w.stride, w.dilation) == (2, 1) for w in windows)
            and any(w.size > w.stride for w in windows)
            and (self._is_classic or g.in_channels >= _MIN_CHANNELS_OF_OTHER_WINDOWS)
            and bool(self.tiles_available)
        )

    def knobs(self) -> Mapping[str, Sequence[int]]:
        sizes = tile_sizes(self.dot, self.geometry.out_channels)
        sizes["vectors"] = sizes["vectors"][:6]
        return {"tile": self.tiles_available, "block": _BLOCKS, "panels": (1, 2, 4), **sizes}

    def proposals(self) -> Iterator[Knobs]:
        """With many registers, a narrower tile costs little and gives threads more strips."""
        for knobs in super().proposals():
            yield knobs
            if knobs["vectors"] > 1 and self.dot.fits(_FEW_PIXELS + 2, knobs["vectors"]):
                yield {**knobs, "pixels": _FEW_PIXELS}

    def weight_growth(self, knobs: Knobs) -> float:
        rows, columns = self.axes(knobs["tile"])
        return rows.positions * columns.positions / self.workload.taps

    def packed_bytes(self, knobs: Knobs) -> float:
        b, dot = self.blocking(knobs), self.dot
        outputs = b.groups * b.panels * b.vectors * dot.lanes
        return b.positions * self.geometry.in_channels * outputs * dot.weight.itemsize

    def blocking(self, knobs: Knobs) -> Blocking:
        panels = ceil_div(self.geometry.out_channels, knobs["vectors"] * self.dot.lanes)
        together = max(n for n in range(1, min(knobs["panels"], panels) + 1) if panels % n == 0)
        rows, columns = self.axes(knobs["tile"])
        block = min(rows.count * columns.count, knobs["block"])
        tile = most_pixels(self.dot, knobs["vectors"], knobs["pixels"]), knobs["vectors"]
        grouping = panels // together, together
        return Blocking(self.geometry, self.dot, rows, columns, block, *tile, *grouping)

    def _teamwork(self, b: Blocking, *, prepares: bool) -> Teamwork:
        g, dot = self.geometry, self.dot
        inputs, channels = b.tiles * b.positions * g.in_channels, b.groups * b.panels * b.vectors
        preparing = inputs * dot.operand.itemsize / self.target.costs.shared_cache_rate / 2
        return Teamwork(
            self.target,
            b.steps,
            strips=(b.steps - 1) * ceil_div(b.block, b.pixels) + ceil_div(b.last_block, b.pixels),
            shares=b.groups * b.panels,
            preparing=inputs * _INPUT_CYCLES / dot.lanes if prepares else preparing,
            arithmetic=channels * (inputs / (2 * dot.depth) + 3 * b.tiles * b.positions),
            weight_bytes=b.positions * g.in_channels * g.out_channels * dot.weight.itemsize,
        )

    def _phasing(self, b: Blocking) -> tuple[bool, float]:
        """Whether to transform the inputs in a step of their own, and the penalty of the choice."""
        whole, later = (self._teamwork(b, prepares=each) for each in (True, False))
        block_bytes = b.block * b.positions * self.geometry.in_channels * self.dot.operand.itemsize
        # One thread loses nothing if there is one block, or if each leaves its cache anyway.
        is_free = b.steps == 1 or (
            spilled(block_bytes, self.target) == 1 and b.steps <= _MOST_BLOCKS_HANDED_OVER
        )
        apart = later.least_cycles + whole.preparing + _PHASE_CYCLES
        if self.geometry.batch == 1 and is_free and apart < whole.least_cycles:
            return True, later.penalty
        return False, whole.penalty

    def handover(self, knobs: Knobs) -> TensorType | None:
        blocking = self.blocking(knobs)
        room = blocking.by_position(self.geometry.in_channels, self.dot.operand)
        is_phased, _ = self._phasing(blocking)
        steps = self.workload.sizes.batch * blocking.resized(self.workload.sizes).steps
        return TensorType((steps, *room.shape), room.dtype) if is_phased else None

    def cost(self, knobs: Knobs) -> float:
        g, dot, width = self.geometry, self.dot, knobs["vectors"]
        costs = self.target.costs
        if knobs["tile"] not in self.tiles_available or not dot.fits(1, width):
            return math.inf
        b = self.blocking(knobs)
        rows, groups, panels = b.rows, b.groups, b.panels
        tiles, positions, count, blocks = b.tiles, b.positions, b.block, b.steps
        per_step = cycles_per_step(dot, count, knobs["pixels"], width) * groups * panels
        steps = ceil_div(g.in_channels, dot.depth) + costs.winograd_steps
        products = per_step * positions * steps

        input_vectors = ceil_div(g.in_channels * dot.exact.itemsize, self.target.vector_bytes)
        input_vectors += bool(g.in_channels % dot.lanes)  # A partial vector is slower.
        inward = costs.input_transform_cycles * input_vectors
        outward = costs.output_transform_cycles * groups * panels * width * dot.registers
        transforms = count * positions * (inward + outward)
        transforms += count * rows.positions * (6 + 8 * groups)
        input_bytes = count * positions * g.in_channels * dot.operand.itemsize
        sum_bytes = count * positions * panels * width * dot.lanes * dot.total.itemsize
        moved = input_bytes * (1 + 0.3 * groups) + sum_bytes * groups
        waiting = spilled(input_bytes + sum_bytes, self.target) * moved / costs.shared_cache_rate

        weight_bytes = positions * g.in_channels * g.out_channels * dot.weight.itemsize
        multiplying = with_weight_traffic(
            tiles / count * products, weight_bytes, blocks, self.target
        )
        handicap = _ROUNDING_HANDICAP if knobs["tile"] == 6 else 1
        alone = multiplying + tiles / count * (transforms + waiting)
        return float(handicap * alone + self._phasing(b)[1])

    def stage(self, kernel: CpuKernel, parameters: Parameters, knobs: Knobs) -> Stage:
        blocking = self.blocking(knobs)
        team = self._teamwork(blocking, prepares=True)
        return ProductStage(kernel, blocking.resized(self.workload.sizes), parameters, team)

    def phase(
        self, number: int, kernel: CpuKernel, parameters: Parameters, knobs: Knobs, handover: Tensor
    ) -> Stage:
        team = self._teamwork(self.blocking(knobs), prepares=False)
        blocking = self.blocking(knobs).resized(self.workload.sizes)
        if number == 0:
            return InputStage(kernel, blocking, parameters.zero_point, handover)
        return ProductStage(kernel, blocking, parameters, team, handover)


class HalfWinograd(Winograd):
    """The smallest tile, whose transforms only add and halve, and so keep most of a half's digits.

    It has the knobs of `winograd`. The transforms are computed in float32, and rounded afterwards.
    """

    name = "winograd_halves"
    precisions = ("bf16", "f16")
    reads_halves = False

    def _can_tile(self, tile: int) -> bool:
        return tile == 2 and self._is_classic and self.multiplies_halves
