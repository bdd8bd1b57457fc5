"""Winograd convolution F(m x m, 3 x 3): (m + 2)^2 products for m^2 outputs, not 9 m^2.

A step transforms a block of tiles. For each share of the channels it then multiplies them by
the transformed weights, position by position, and transforms back with the epilogue applied.

For integers the transforms are scaled to whole numbers and the sums wrap. Dividing the scale out
modulo 2^32 gives the exact result, provided that it fits the bits that the scale leaves.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from convoy.dialect.types import F32, I8, Array, ceil_div
from convoy.lowering.cpu import toom_cook
from convoy.lowering.cpu.algorithm import Algorithm, Knobs, Parameters
from convoy.lowering.cpu.dot import Dot, float_dot, wide_dot
from convoy.lowering.cpu.module import CpuKernel
from convoy.lowering.cpu.stage import Feed, Shares, Sink, Stage
from convoy.lowering.cpu.tile import (
    CACHE_LINE,
    Panel,
    cycles_per_step,
    most_pixels,
    pixel_tiles,
    tile_sizes,
)
from convoy.lowering.cpu.traffic import SHARED_CACHE_RATE, spilled, with_weight_traffic
from convoy.lowering.emit.control import loop, only_if, vectors
from convoy.lowering.emit.index import Index, vector_at
from convoy.lowering.emit.memory import Tensor
from convoy.lowering.emit.value import Val, constant

_BLOCKS = (6, 12, 18, 24, 36, 48, 72, 108)


def _trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


class Winograd(Algorithm):
    """Knobs: `tile` is m; a step has up to `block` tiles; a register tile has up to `pixels` tiles
    by `vectors` vectors; and up to `panels` of those are multiplied before transforming back."""

    name = "winograd"

    @functools.cached_property
    def dot(self) -> Dot:
        return wide_dot(self.target) if self.workload.is_integer else float_dot(self.target)

    @functools.cached_property
    def tiles_available(self) -> list[int]:
        workload = self.workload
        tiles = toom_cook.tiles_available(workload.is_integer)
        if not workload.is_integer:
            return tiles
        if workload.input_dtype.itemsize > 1 or workload.weight_dtype != I8:
            return []
        lost = {tile: 2 * _trailing_zeros(toom_cook.matrices(tile, True).scale) for tile in tiles}
        return [tile for tile in tiles if workload.sum_bits + lost[tile] <= 32]

    def applies(self) -> bool:
        g = self.geometry
        plain = all((w.size, w.stride, w.dilation) == (3, 1, 1) for w in (g.rows, g.columns))
        return (
            plain and g.groups == 1 and not self.workload.transposed and bool(self.tiles_available)
        )

    def knobs(self) -> Mapping[str, Sequence[int]]:
        sizes = tile_sizes(self.dot, self.geometry.out_channels)
        sizes["vectors"] = sizes["vectors"][:6]
        return {"tile": self.tiles_available, "block": _BLOCKS, "panels": (1, 2, 4), **sizes}

    def weight_growth(self, knobs: Knobs) -> float:
        return (knobs["tile"] + 2) ** 2 / 9

    def blocking(self, knobs: Knobs) -> tuple[int, int, int, int]:
        """How many tiles, blocks, shares and panels in a share there are."""
        g, tile = self.geometry, knobs["tile"]
        tiles = ceil_div(g.out_height, tile) * ceil_div(g.out_width, tile)
        panels = ceil_div(g.out_channels, knobs["vectors"] * self.dot.lanes)
        together = max(n for n in range(1, min(knobs["panels"], panels) + 1) if panels % n == 0)
        return tiles, ceil_div(tiles, knobs["block"]), panels // together, together

    def cost(self, knobs: Knobs) -> float:
        g, dot, tile, width = self.geometry, self.dot, knobs["tile"], knobs["vectors"]
        if tile not in self.tiles_available or not dot.fits(1, width):
            return math.inf
        tiles, blocks, shares, panels = self.blocking(knobs)
        count, positions = min(tiles, knobs["block"]), (tile + 2) ** 2
        per_step = cycles_per_step(dot, count, knobs["pixels"], width) * shares * panels
        products = per_step * positions * (ceil_div(g.in_channels, dot.depth) + 3)

        input_bytes = count * positions * g.in_channels * dot.operand.itemsize
        sum_bytes = count * positions * panels * width * self.target.vector_bytes
        input_vectors = ceil_div(g.in_channels * dot.operand.itemsize, self.target.vector_bytes)
        transforms = count * positions * (3.5 * input_vectors + 2 * shares * panels * width)
        transforms += count * (tile + 2) * (6 + 8 * shares)
        missed = spilled(input_bytes + sum_bytes, self.target)
        transforms += (
            missed * (input_bytes * (1 + 0.3 * shares) + sum_bytes * shares) / SHARED_CACHE_RATE
        )

        weight_bytes = positions * g.in_channels * g.out_channels * dot.weight.itemsize
        used = tiles / count if blocks > 1 else 1
        return (
            with_weight_traffic(used * products, weight_bytes, blocks, self.target)
            + used * transforms
        )

    def stage(self, kernel: CpuKernel, parameters: Parameters, knobs: Knobs) -> Stage:
        return _WinogradStage(self, kernel, parameters, knobs)


class _WinogradStage(Stage):
    def __init__(
        self, algorithm: Winograd, kernel: CpuKernel, parameters: Parameters, knobs: Knobs
    ) -> None:
        g, dot = self.geometry, self.dot = algorithm.geometry, algorithm.dot
        self.tile, self.vectors = knobs["tile"], knobs["vectors"]
        self.pixels = most_pixels(dot, self.vectors, knobs["pixels"])
        self.matrices = toom_cook.matrices(self.tile, algorithm.workload.is_integer)
        self.tiles, self.steps, self.shares, self.panels = algorithm.blocking(knobs)
        self.block = min(self.tiles, knobs["block"])
        self.across = ceil_div(g.out_width, self.tile)
        self.span = span = self.tile + 2

        tile_rows = ceil_div(self.block + self.across - 1, self.across)
        self.rows_held = tile_rows * self.tile + 2
        height, width = self.tiles // self.across * self.tile + 2, self.across * self.tile + 2
        pads = g.rows.before, g.columns.before
        self.feed = Feed(dot.operand, height, width, *pads, parameters.zero_point, dense=True)

        self.share_channels = self.panels * self.vectors * dot.lanes
        self.weights = kernel.constant(self._pack(parameters.weights))
        self.bias = kernel.constant(parameters.bias)
        self.halfway_in = kernel.scratch((span, span * g.in_channels), dot.operand)
        self.inputs = self._by_position(kernel, g.in_channels, dot.operand)
        self.sums = self._by_position(kernel, self.share_channels, dot.total)
        self.halfway_out = kernel.scratch((self.tile, span, self.share_channels), dot.total)

    def _pack(self, weights: Array) -> Array:
        """`[share, position, panel, ...]`: the order in which a step reads them."""
        both_axes = np.kron(self.matrices.weight, self.matrices.weight).astype(F32)
        panels = self.dot.pack(weights.reshape(9, *weights.shape[2:]), self.vectors)
        shares = panels.reshape(self.shares, self.panels, 9, -1).swapaxes(1, 2)
        packed = np.empty((self.shares, self.span**2, *shares.shape[2:]), self.dot.weight)
        for share, taps in zip(packed, shares, strict=True):
            share[...] = (both_axes @ taps.reshape(9, -1).astype(F32)).reshape(share.shape)
        return packed

    def _by_position(self, kernel: CpuKernel, channels: int, dtype: np.dtype) -> Tensor:
        """`[position, tile, channel]`, with the positions staggered across the cache's sets."""
        line = CACHE_LINE // dtype.itemsize
        stride = (ceil_div(self.block * channels + self.dot.depth, line) | 1) * line
        shape = self.span**2, self.block, channels
        memory = kernel.scratch((self.span**2, stride), dtype)
        return Tensor.strided(memory.pointer, shape, (stride, channels, 1))

    def _count(self, step: Index) -> Index:
        if self.tiles % self.block == 0:
            return Index.of(self.block)
        return (self.tiles - step * self.block).at_most(self.block)

    def rows_read(self, step: Index) -> tuple[Index, Index]:
        first = step * self.block
        last = first + self._count(step) - 1
        return first // self.across * self.tile, last // self.across * self.tile + self.span

    def _each_tile(self, step: Index) -> Iterator[tuple[Index, Index, Index]]:
        """Each tile's number in the block, and its first row and column."""
        for number in loop(self._count(step)):
            row, column = divmod(step * self.block + number, self.across)
            yield number, row * self.tile, column * self.tile

    def emit(self, image: Tensor, sink: Sink, step: Index, shares: Shares) -> None:
        for number, top, left in self._each_tile(step):
            self._transform_input(image, number, top, left)
        for share in shares.each():
            for position in loop(self.span**2):
                for panel in loop(self.panels):
                    self._multiply(share, position, panel, self._count(step))
            for number, top, left in self._each_tile(step):
                self._transform_output(sink, share, number, top, left)

    def _transform_input(self, image: Tensor, number: Index, top: Index, left: Index) -> None:
        span, channels = self.span, self.geometry.in_channels
        lanes = self.dot.target.vector_bytes // self.dot.operand.itemsize
        rows = [image.at(top + row, left, 0) for row in range(span)]
        for at in vectors(span * channels, lanes):
            column = [row.load(at) for row in rows]
            for row, value in enumerate(toom_cook.transform_inputs(self.matrices.input, column)):
                self.halfway_in[row, at] = value
        for y in loop(span):
            for at in vectors(channels, lanes):
                line = [self.halfway_in[y, x * channels + at] for x in range(span)]
                for x, value in enumerate(toom_cook.transform_inputs(self.matrices.input, line)):
                    self.inputs[y * span + x, number, at] = value

    def _multiply(self, share: Index, position: Index, number: Index, count: Index) -> None:
        dot = self.dot
        steps = ceil_div(self.geometry.in_channels, dot.depth)
        panel = Panel(dot, self.weights.at(share, position, number, 0), self.vectors, steps)
        if not count.is_constant:
            # A short last block is made up to one whole register tile with stale inputs.
            count = count.at_least(min(self.pixels, self.block))
        for start, size, turn in pixel_tiles(count, self.pixels):
            readers = [self.inputs.at(position, start + at, 0).load for at in range(size)]
            zeros = [constant(0, dot.total, dot.lanes)] * (size * self.vectors)
            for at, total in enumerate(panel.multiply(zeros, readers, turn=turn)):
                tile, vector = divmod(at, self.vectors)
                channels = vector_at((number * self.vectors + vector) * dot.lanes, dot.lanes)
                self.sums[position, start + tile, channels] = total

    def _transform_output(
        self, sink: Sink, share: Index, number: Index, top: Index, left: Index
    ) -> None:
        g, span, matrix = self.geometry, self.span, self.matrices.output
        for x in loop(span):
            for at in vectors(self.share_channels, self.dot.lanes):
                column = [self.sums[y * span + x, number, at] for y in range(span)]
                for row, value in enumerate(toom_cook.transform_outputs(matrix, column)):
                    self.halfway_out[row, x, at] = value
        for y in loop(
            (g.out_height - top).at_most(self.tile) if g.out_height % self.tile else self.tile
        ):
            for at in self._real_channels(share):
                channels = share * self.share_channels + at
                line = [self.halfway_out[y, x, at] for x in range(span)]
                bias = self.bias[channels,]
                for x, value in enumerate(toom_cook.transform_outputs(matrix, line)):
                    always = x < (g.out_width % self.tile or self.tile)
                    for _ in only_if(always or (left + x).below(g.out_width)):
                        sink(top + y, left + x, channels, self._unscaled(value) + bias)

    def _real_channels(self, share: Index) -> Iterator[Index]:
        """The vectors of a share, without the channels that pad its last panel."""
        lanes, size = self.dot.lanes, self.share_channels
        whole, rest = divmod(self.geometry.out_channels, lanes)
        for vector in loop((whole - share * (size // lanes)).at_most(size // lanes)):
            yield vector_at(vector * lanes, lanes)
        for _ in only_if(rest > 0 and Index.of(self.shares - 2).below(share)):
            yield vector_at(whole * lanes - (self.shares - 1) * size, rest)

    def _unscaled(self, value: Val) -> Val:
        scale = self.matrices.scale**2
        shift = _trailing_zeros(scale)
        if scale >> shift > 1:
            value = value * pow(scale >> shift, -1, 2**32)
        return value >> shift if shift else value
