"""The code of a Winograd convolution: in one stage, or in two with a barrier between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from convoy.dialect.extent import least, varies
from convoy.dialect.ops.conv import ConvGeometry
from convoy.dialect.types import F32, HALVES, Array, DType, TensorType, ceil_div, round_up
from convoy.lowering.cpu.conv.algorithm import Parameters
from convoy.lowering.cpu.conv.stage import Feed, Shares, Sink, Span, Stage, Strips
from convoy.lowering.cpu.conv.teams import Teamwork
from convoy.lowering.cpu.conv.tile import (
    Panel,
    pixel_tiles,
    pixels_before,
    staggered,
)
from convoy.lowering.cpu.conv.toom_cook import (
    TiledAxis,
    transform_inputs,
    transform_outputs,
)
from convoy.lowering.cpu.instructions import Dot
from convoy.lowering.cpu.module import CpuKernel
from convoy.lowering.emit.control import loop, only_if, vectors
from convoy.lowering.emit.index import Index, vector_at
from convoy.lowering.emit.memory import Pointer, Tensor, opaque
from convoy.lowering.emit.value import Val, constant


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


@dataclass(frozen=True)
class Blocking:
    """What the knobs make of a layer. A strip is a register tile, and a share is a panel."""

    geometry: ConvGeometry
    dot: Dot
    rows: TiledAxis
    columns: TiledAxis
    block: int
    pixels: int
    vectors: int
    groups: int
    panels: int
    """In each group."""

    @property
    def tiles(self) -> int:
        return self.rows.count * self.columns.count

    @property
    def positions(self) -> int:
        return self.rows.positions * self.columns.positions

    @property
    def steps(self) -> int:
        return ceil_div(self.tiles, self.block)

    @property
    def last_block(self) -> int:
        return self.tiles - (self.steps - 1) * self.block

    def resized(self, geometry: ConvGeometry) -> Blocking:
        """The same blocks, for the sizes that vary around these typical ones."""
        rows = replace(self.rows, extent=geometry.out_height)
        columns = replace(self.columns, extent=geometry.out_width)
        return replace(self, geometry=geometry, rows=rows, columns=columns)

    def by_position(self, channels: int, dtype: DType) -> TensorType:
        """Room for a block, with the positions staggered across the cache's sets."""
        stride = staggered(self.block * channels + self.dot.depth, dtype)
        return TensorType((self.positions, stride), dtype)


def _as_tiles(memory: Pointer, blocking: Blocking, channels: int) -> Tensor:
    """`[position, tile, channel]`."""
    positions, stride = blocking.by_position(channels, memory.dtype).shape
    return Tensor.strided(memory, (positions, blocking.block, channels), (stride, channels, 1))


class _Tiled(Stage):
    """A step is a block of tiles. `handover` has room for the transformed inputs of all steps."""

    def __init__(self, blocking: Blocking, zero_point: int, handover: Tensor | None) -> None:
        self.blocking, self.handover = blocking, handover
        g, dot = self.geometry, self.dot = blocking.geometry, blocking.dot
        rows, columns = self.rows, self.columns = blocking.rows, blocking.columns
        self.tiles, self.block, self.steps = blocking.tiles, blocking.block, blocking.steps
        self.tiles_in_period = columns.count * g.rows.dilation
        self.rows_held = rows.reach(ceil_div(self.block - 1, self.tiles_in_period) + 1)
        height, width = (axis.reach(ceil_div(axis.extent, axis.period)) for axis in (rows, columns))
        pads = g.rows.before, g.columns.before
        self.feed = Feed(dot.exact, height, width, *pads, zero_point, dense=True)

    def _cut(self, pixels: int, **order: bool) -> None:
        self.pixels = min(pixels, self.block)
        most, fewest = (ceil_div(n, self.pixels) for n in (self.block, self.blocking.last_block))
        self.strips = Strips(self.steps - 1, most, fewest, **order)

    def _inputs(self, kernel: CpuKernel, image: Index, step: Index) -> Tensor:
        channels = self.geometry.in_channels
        if self.handover:
            return _as_tiles(
                self.handover.at(image * self.steps + step, 0, 0), self.blocking, channels
            )
        room = self.blocking.by_position(channels, self.dot.operand)
        return _as_tiles(kernel.scratch(room.shape, room.dtype).pointer, self.blocking, channels)

    def _count(self, step: Index) -> Index:
        if self.tiles % self.block == 0:
            return Index.of(self.block)
        return (self.tiles - step * self.block).at_most(self.block)

    def _covered(self, step: Index) -> Index:
        """A short last block is made up to one whole register tile with stale inputs."""
        return self._count(step).at_least(self.pixels - varies(self.tiles))

    def _tiles_in(self, step: Index, strips: Span | None) -> Span:
        count = self._count(step)
        if strips is None:
            return Span(Index(), count)
        ends = (
            pixels_before(self._covered(step), self.pixels, n, varying=varies(self.tiles))
            for n in (strips.first, strips.end)
        )
        return Span(*(each.at_most(count) for each in ends))

    def rows_read(self, step: Index) -> tuple[Index, Index]:
        return self.rows_of_strips(step, None)

    def rows_of_strips(self, step: Index, strips: Span | None) -> tuple[Index, Index]:
        tiles = self._tiles_in(step, strips)
        first, last = (step * self.block + each for each in (tiles.first, tiles.end - 1))
        advance = self.rows.period * self.geometry.rows.stride
        start, last_start = (tile // self.tiles_in_period * advance for tile in (first, last))
        return start, last_start + self.rows.reach(1)

    def _each_tile(self, step: Index, strips: Span | None) -> Iterator[tuple[Index, Index, Index]]:
        """Each tile's number in the block, and the row and column of its first output."""
        for number in self._tiles_in(step, strips).each():
            row, column = divmod(step * self.block + number, self.columns.count)
            yield number, self.rows.first_output(row), self.columns.first_output(column)

    def _transform_input(
        self, image: Tensor, inputs: Tensor, halfway: Tensor, number: Index, top: Index, left: Index
    ) -> None:
        g, rows, columns = self.geometry, self.rows, self.columns
        lanes = self.dot.target.vector_bytes // self.dot.exact.itemsize
        ys = [top * g.rows.stride + y * g.rows.dilation for y in range(rows.span)]
        starts = [image.at(y, left * g.columns.stride, 0) for y in ys]
        # Undilated columns lie side by side, so they make one long loop.
        together = columns.span if g.columns.dilation == 1 else 1
        for x in loop(columns.span // together):
            for at in vectors(together * g.in_channels, lanes):
                column = [row.load(x * g.columns.dilation * g.in_channels + at) for row in starts]
                for y, value in enumerate(transform_inputs(rows.matrices.input, column)):
                    halfway[y, x, at] = value
        for row in loop(rows.positions):
            for at in vectors(g.in_channels, lanes):
                line = [halfway[row, each, at] for each in range(columns.span)]
                for each, value in enumerate(transform_inputs(columns.matrices.input, line)):
                    inputs[row * columns.positions + each, number, at] = value.to(self.dot.operand)

    def _transform_inputs(
        self, kernel: CpuKernel, image: Tensor, inputs: Tensor, step: Index, strips: Span | None
    ) -> None:
        shape = self.rows.positions, self.columns.span, self.geometry.in_channels
        halfway = kernel.scratch(shape, self.dot.exact)
        for tile in self._each_tile(step, strips):
            self._transform_input(image, inputs, halfway, *tile)


class InputStage(_Tiled):
    """It only transforms the inputs, so that threads which share a tile need not each do so."""

    def __init__(
        self, kernel: CpuKernel, blocking: Blocking, zero_point: int, handover: Tensor
    ) -> None:
        super().__init__(blocking, zero_point, handover)
        self.kernel = kernel
        self._cut(1, are_inner=False)

    def emit(self, image: Tensor, sink: Sink, step: Index, shares: Shares) -> None:
        inputs = self._inputs(self.kernel, shares.image, step)
        self._transform_inputs(self.kernel, image, inputs, step, shares.strips)


class ProductStage(_Tiled):
    """It multiplies and transforms back. Without a `handover`, it transforms the inputs first."""

    def __init__(
        self,
        kernel: CpuKernel,
        blocking: Blocking,
        parameters: Parameters,
        team: Teamwork,
        handover: Tensor | None = None,
    ) -> None:
        super().__init__(blocking, parameters.zero_point, handover)
        self.kernel, self.reads_input, dot = kernel, handover is None, self.dot
        self.vectors, self.groups, self.panels = blocking.vectors, blocking.groups, blocking.panels
        self.shares, self.positions = self.groups * self.panels, blocking.positions
        self._cut(
            blocking.pixels, are_inner=team.prefers_channels, stay_together=not team.weights_stay
        )
        self.group_channels = self.panels * self.vectors * dot.lanes
        self.weights = kernel.constant(self._pack(parameters.weights))
        self.bias = kernel.constant(parameters.bias)
        room = blocking.by_position(self.group_channels, dot.total)
        memory = kernel.scratch(room.shape, room.dtype).pointer
        self.sums = _as_tiles(memory, blocking, self.group_channels)
        halfway = self.rows.tile, self.columns.positions, self.group_channels
        self.halfway_out = kernel.scratch(halfway, dot.total)

    def _pack(self, weights: Array) -> Array:
        """`[group, position, panel, ...]`: the order in which a step reads them."""
        both_axes = np.kron(self.rows.matrices.weight, self.columns.matrices.weight).astype(F32)
        count = both_axes.shape[1]
        # Halves are rounded only after the transform.
        unrounded = replace(self.dot, weight=F32) if self.dot.weight in HALVES else self.dot
        panels = unrounded.pack(weights.reshape(count, *weights.shape[2:]), self.vectors)
        groups = panels.reshape(self.groups, self.panels, count, -1).swapaxes(1, 2)
        packed = np.empty((self.groups, self.positions, *groups.shape[2:]), self.dot.weight)
        for group, taps in zip(packed, groups, strict=True):
            rows = group.reshape(self.positions, -1)
            np.matmul(both_axes, np.asarray(taps.reshape(count, -1), F32), rows, casting="unsafe")
        return packed

    def _each_group(self, shares: Shares) -> Iterator[tuple[Index, Span]]:
        """The groups that these shares lie in, and which of each group's panels they are."""
        size = self.panels
        for group in loop((shares.end + size - 1) // size, shares.first // size):
            first, end = shares.first - group * size, shares.end - group * size
            if size == 1 or (shares.first.is_constant and shares.end.is_constant):
                yield group, Span(Index(), Index.of(size))
            else:
                yield group, Span(first.clamped(size), end.at_least(1).at_most(size))

    def emit(self, image: Tensor, sink: Sink, step: Index, shares: Shares) -> None:
        inputs = self._inputs(self.kernel, shares.image, step)
        if self.reads_input:
            self._transform_inputs(self.kernel, image, inputs, step, shares.new_strips)
        for group, panels in self._each_group(shares):
            for position in loop(self.positions):
                self._multiply(inputs, group, position, panels, self._covered(step), shares.strips)
            for number, top, left in self._each_tile(step, shares.strips):
                self._transform_output(sink, group, panels, number, top, left)

    def _multiply(
        self,
        inputs: Tensor,
        group: Index,
        position: Index,
        panels: Span,
        count: Index,
        strips: Span | None,
    ) -> None:
        dot = self.dot
        steps = ceil_div(self.geometry.in_channels, dot.depth)
        spare = -self.geometry.in_channels % dot.depth
        skipped = self.panels - (panels.end - panels.first)
        for number in panels.each():
            # After its last panel, a thread goes on to its first at the next position.
            ahead = skipped.at_most((number + 2 - panels.end).at_least(0) * self.panels) + 1
            weights = opaque(self.weights.at(group, position, number, 0))
            panel = Panel(dot, weights, self.vectors, steps, lookahead=ahead, spare=spare)
            for start, size, turn in pixel_tiles(
                count, self.pixels, strips, varying=varies(self.tiles)
            ):
                first = opaque(inputs.at(position, start, 0))
                readers = [(first + at * self.geometry.in_channels).load for at in range(size)]
                zeros = [constant(0, dot.total, dot.lanes)] * (
                    round_up(size, dot.rows) * self.vectors
                )
                sums = panel.woven(panel.multiply(zeros, readers, turn=turn))
                for at, total in enumerate(sums[: size * self.vectors]):
                    tile, vector = divmod(at, self.vectors)
                    channels = vector_at((number * self.vectors + vector) * dot.lanes, dot.lanes)
                    self.sums[position, start + tile, channels] = total

    def _transform_output(
        self, sink: Sink, group: Index, panels: Span, number: Index, top: Index, left: Index
    ) -> None:
        g, rows, columns, lanes = self.geometry, self.rows, self.columns, self.dot.lanes
        own = Span(panels.first * self.vectors, panels.end * self.vectors)
        for row in loop(rows.tile):
            for panel in panels.each():
                first = (group * self.panels + panel) * (self.vectors * lanes)
                for each in range(columns.tile):
                    pixel = top + row * g.rows.dilation, left + each * g.columns.dilation
                    sink.expect(*pixel, first, self.vectors * lanes)
        for x in loop(columns.positions):
            for vector in own.each():
                at = vector_at(vector * lanes, lanes)
                positions = [y * columns.positions + x for y in range(rows.positions)]
                column = [self.sums[position, number, at] for position in positions]
                for y, value in enumerate(transform_outputs(rows.matrices.output, column)):
                    self.halfway_out[y, x, at] = value
        always = least(g.out_width % columns.period) // g.columns.dilation
        width = columns.outputs(left)
        for row in loop(rows.outputs(top)):
            for at in self._real_channels(group, own):
                channels = group * self.group_channels + at
                line = [self.halfway_out[row, each, at] for each in range(columns.positions)]
                bias = self.bias[channels,]
                for each, value in enumerate(transform_outputs(columns.matrices.output, line)):
                    for _ in only_if(each < always or Index.of(each).below(width)):
                        pixel = top + row * g.rows.dilation, left + each * g.columns.dilation
                        sink(*pixel, channels, self._unscaled(value) + bias)

    def _real_channels(self, group: Index, own: Span) -> Iterator[Index]:
        """These vectors of a group, without the channels that pad its last panel."""
        lanes, size = self.dot.lanes, self.panels * self.vectors
        whole, rest = divmod(self.geometry.out_channels, lanes)
        for vector in loop((whole - group * size).at_most(own.end), own.first):
            yield vector_at(vector * lanes, lanes)
        for _ in only_if(rest > 0 and Index.of(whole).below(group * size + own.end)):
            yield vector_at((whole - (self.groups - 1) * size) * lanes, rest)

    def _unscaled(self, value: Val) -> Val:
        scale = self.rows.matrices.scale * self.columns.matrices.scale
        shift = trailing_zeros(scale)
        if scale >> shift > 1:
            value = value * pow(scale >> shift, -1, 2**32)
        return value >> shift if shift else value
