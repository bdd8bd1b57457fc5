"""Direct 8-bit convolution with `dp4a`, for NCHW4c or channels-last, with weights in OIHW4o4i.

Each of the axes batch (n), filters (f), y and x is tiled three ways. A thread holds `registers`
neighbouring sums, `threads` of them work side by side, and the block holds `repeats` such tiles.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from convoy.dialect.layout import Layout
from convoy.dialect.types import I32, Shape, ceil_div, round_up
from convoy.lowering.emit.index import Index, all_of, vector_at
from convoy.lowering.emit.memory import Tensor
from convoy.lowering.emit.value import Val, constant, from_lanes
from convoy.lowering.gpu.chips import BANKS, WARP, WIDEST_ACCESS_BYTES, WORD_BYTES, Footprint, Step
from convoy.lowering.gpu.instructions import multiply_words
from convoy.lowering.gpu.module import GpuKernel
from convoy.lowering.gpu.products.algorithm import Algorithm, Choices, fitting, powers_of_two
from convoy.lowering.gpu.products.layer import Layer
from convoy.lowering.gpu.products.patch import Patch
from convoy.lowering.gpu.products.pipeline import MAX_PASSES, Piece, Stream, passes, run_pipeline
from convoy.lowering.gpu.products.results import (
    MAX_SPLITS,
    QUAD,
    splitting_cycles,
    summing_kernel,
    useful_splits,
)
from convoy.lowering.gpu.products.swizzle import swizzled
from convoy.lowering.gpu.products.workload import Workload
from convoy.lowering.gpu.threads import coordinates, pinned, repeat

WEIGHT_LAYOUT = Layout.parse("GOIHW4o4i")

_AXES = "nfyx"
_MAX_THREADS_Z = 64
_MAX_UNROLLED_PRODUCTS = 4096
_PROPOSED_UNROLLED_PRODUCTS = 640
_BASE_REGISTERS = 32


class _Tiling(NamedTuple):
    repeats: int
    threads: int
    registers: int

    @property
    def block(self) -> int:
        return self.repeats * self.threads * self.registers

    def offsets(self, step: int = 1) -> list[int]:
        """Of a thread's sums, from its first."""
        starts = range(0, self.block, self.threads * self.registers)
        return [start + each for start in starts for each in range(0, self.registers, step)]


@dataclass(frozen=True)
class Dp4a(Algorithm):
    repeats_n: int = 1
    repeats_f: int = 1
    repeats_y: int = 1
    repeats_x: int = 1
    threads_n: int = 1
    threads_f: int = 1
    threads_y: int = 1
    threads_x: int = 1
    registers_n: int = 1
    registers_f: int = QUAD
    registers_y: int = 1
    registers_x: int = 1
    step_channels: int = 16
    """The channels that are in shared memory at once."""
    splits: int = 1
    """How many blocks share each sum."""
    thread_axes: str = "n_yx_f"
    """The axes that share each of the thread index's z, y and x."""
    input_buffers: int = 2
    weight_buffers: int = 2
    unroll: int = 1
    """How many of the inner loops to unroll: the window's rows, its columns, the channels."""

    NAME = "dp4a"
    CHOICES: ClassVar[Choices] = {
        **{f"repeats_{axis}": range(1, 9) for axis in _AXES},
        **{f"threads_{axis}": range(1, 257) for axis in _AXES},
        **{f"registers_{axis}": range(1, 17) for axis in "nyx"},
        "registers_f": range(QUAD, 33, QUAD),
        "step_channels": powers_of_two(4, 256),
        "splits": range(1, MAX_SPLITS + 1),
        "thread_axes": ("n_yx_f", "ny_x_f", "n_f_yx", "nf_y_x"),
        "input_buffers": (1, 2),
        "weight_buffers": (1, 2),
        "unroll": range(4),
    }

    @classmethod
    def refusal(cls, workload: Workload) -> str | None:
        if not workload.is_bytes:
            return "the input and the weights must have 8 bits"
        return None if workload.has_constant_weights else "the weights must be constant"

    @classmethod
    def is_default_for(cls, workload: Workload) -> bool:
        return workload.layout.block("C") == WORD_BYTES or not workload.chip.matrix_words

    @classmethod
    def proposals(cls, workload: Workload) -> Iterator[Self]:
        g, quads = workload.geometry, ceil_div(workload.filters, QUAD)
        channels = fitting(powers_of_two(4, 64 if workload.taps == 1 else 32), g.group_inputs)[-1]
        # In NCHW4c a warp must cover a sector's worth of pixels, and otherwise one of filters.
        threads_f = fitting((1, 2, 4) if workload.layout.is_blocked else (1, 2, 4, 8), quads)[-1]
        widths = (4, 7, 8, 14, 16, 32) if g.out_width > 2 else (g.out_width,)
        for images, repeats_f, threads_y, rows, threads_x, repeats_x in itertools.product(
            fitting((1, 4), g.batch),
            fitting((1, 2, 4), ceil_div(quads, threads_f)),
            fitting((1, 2, 4, 7, 8), g.out_height),
            fitting((1, 2, 4, 7), g.out_height),
            fitting(widths, g.out_width),
            (1, 4) if g.out_height == 1 else (1,),
        ):
            tiled = cls(
                repeats_f=repeats_f,
                repeats_x=repeats_x,
                registers_y=rows,
                threads_n=images,
                threads_f=threads_f,
                threads_y=threads_y,
                threads_x=threads_x,
                step_channels=channels,
            )
            if tiled._threads > 256 or threads_y * rows >= 2 * g.out_height:
                continue
            levels = [replace(tiled, unroll=level) for level in (3, 2, 1, 0)]
            fits = (k for k in levels if k._unrolled(workload) <= _PROPOSED_UNROLLED_PRODUCTS)
            tiled = next(fits, levels[-1])
            blocks, steps = math.prod(tiled._grid(workload)), tiled._steps(workload)
            for splits in useful_splits(workload, blocks, steps):
                yield replace(tiled, splits=splits)
            if channels > WORD_BYTES:
                yield replace(tiled, step_channels=channels // 2)
                yield replace(tiled, step_channels=WORD_BYTES, weight_buffers=1)

    @functools.cached_property
    def _tilings(self) -> dict[str, _Tiling]:
        return {
            axis: _Tiling(*(getattr(self, f"{level}_{axis}") for level in _Tiling._fields))
            for axis in _AXES
        }

    @property
    def _threads(self) -> int:
        return self.threads_n * self.threads_f * self.threads_y * self.threads_x

    @property
    def _sums(self) -> int:
        """Of one thread."""
        return math.prod(each.repeats * each.registers for each in self._tilings.values())

    @property
    def _block_shape(self) -> list[int]:
        """The threads along z, y and x."""
        groups = self.thread_axes.split("_")
        return [math.prod(self._tilings[axis].threads for axis in group) for group in groups]

    def _patch(self, workload: Workload) -> Patch:
        n, _, y, x = (each.block for each in self._tilings.values())
        return Patch.of(workload, n, y, x, self.step_channels // WORD_BYTES)

    def _weight_pieces(self, workload: Workload) -> tuple[int, int]:
        return self._tilings["f"].block // QUAD, self.step_channels // WORD_BYTES * workload.taps

    def _steps(self, workload: Workload) -> int:
        return ceil_div(workload.geometry.group_inputs, self.step_channels * self.splits)

    def _grid(self, workload: Workload) -> Shape:
        g = workload.geometry
        extents = (g.batch, workload.filters, g.out_height, g.out_width)
        blocks = (each.block for each in self._tilings.values())
        return (g.groups, self.splits, *map(ceil_div, extents, blocks))

    def _loops(self, workload: Workload) -> Shape:
        """The trips of the loops within a step, outermost first."""
        patch, g = self._patch(workload), workload.geometry
        return patch.words // patch.read_words, g.columns.size, g.rows.size

    def _unrolled(self, workload: Workload) -> int:
        trips = math.prod(self._loops(workload)[3 - self.unroll :])
        return trips * self._patch(workload).read_words * self._sums

    def _copies(self, workload: Workload) -> int:
        tiles = (self._patch(workload).pieces, self._weight_pieces(workload))
        return sum(passes(shape, self._threads) for shape in tiles)

    def _tile_bytes(self, workload: Workload) -> tuple[int, int]:
        words = (
            math.prod(self._patch(workload).shape),
            math.prod(self._weight_pieces(workload)) * QUAD,
        )
        return round_up(words[0], BANKS) * WORD_BYTES, round_up(words[1], BANKS) * WORD_BYTES

    def _slots(self, workload: Workload) -> tuple[int, int]:
        steps = self._steps(workload)
        return min(self.input_buffers, steps), min(self.weight_buffers, steps)

    def _footprint(self, workload: Workload) -> Footprint:
        shared = sum(map(int.__mul__, self._slots(workload), self._tile_bytes(workload)))
        pixels = self._sums // (self.repeats_f * self.registers_f)
        operands = 2 * pixels * self._patch(workload).read_words + self.repeats_f * self.registers_f
        copies = self._copies(workload) * (3 if workload.chip.has_async_copy else 7)
        registers = self._sums + operands + copies + _BASE_REGISTERS
        return Footprint(round_up(self._threads, WARP), registers, shared)

    def fault(self, workload: Workload) -> str | None:
        if self._block_shape[0] > _MAX_THREADS_Z:
            return f"the thread index's z would be over the limit of {_MAX_THREADS_Z}"
        if (copies := self._copies(workload)) > MAX_PASSES:
            return f"each thread would make {copies} loads a step, over the limit of {MAX_PASSES}"
        if self._unrolled(workload) > _MAX_UNROLLED_PRODUCTS:
            return f"it would unroll over {_MAX_UNROLLED_PRODUCTS} instructions"
        return workload.chip.excess(self._footprint(workload))

    def cycles(self, workload: Workload) -> float:
        patch, block, chip = self._patch(workload), self._footprint(workload), workload.chip
        warps, quads = block.threads // WARP, self.repeats_f * self.registers_f // QUAD
        trips, pixels = patch.words * workload.taps, self._sums // (quads * QUAD)
        reads = warps * trips * pixels / patch.read_words, warps * trips * quads
        fetched, products = sum(self._tile_bytes(workload)), warps * trips * self._sums
        conflicts = reads[0] * (self._read_passes(patch) - 1)
        wavefronts = reads[0] * (patch.read_words + 1) // 2 + 2 * reads[1] + conflicts
        step = Step(
            products * WARP / chip.float_lanes,
            wavefronts * BANKS * WORD_BYTES + fetched,
            fetched,
            products + 2 * sum(reads) + 4 * conflicts + warps * (10 * self._copies(workload) + 25),
        )
        blocks, ahead = math.prod(self._grid(workload)), min(self._slots(workload)) - 1
        finishing = ceil_div(blocks, chip.multiprocessors) * max(warps / 4, 2) * self._sums * 20
        main = chip.cycles(blocks, block, self._steps(workload), step, ahead)
        return main + finishing + splitting_cycles(workload, self.splits)

    def _read_passes(self, patch: Patch) -> float:
        """1 if the threads read the patch without bank conflicts."""
        order = self.thread_axes.replace("_", "")
        places = np.indices([self._tilings[axis].threads for axis in order]).reshape(4, -1)
        n, y, x = (places[order.index(axis)] * self._tilings[axis].registers for axis in "nyx")
        return patch.read_passes(n, y, x)

    def emit(self, layer: Layer) -> None:
        workload, patch = layer.workload, self._patch(layer.workload)
        steps, slots = self._steps(workload), self._slots(workload)
        quads, depth = self._weight_pieces(workload)
        with summing_kernel(layer, self.splits) as (kernel, sink):
            group, split, *block = kernel.blocks(*self._grid(workload))
            n, f, y, x = (
                at * each.block for at, each in zip(block, self._tilings.values(), strict=True)
            )
            own, first_word = self._thread_corner(kernel), split * steps * patch.words
            inputs = patch.allocate(kernel, slots[0])
            weights = swizzled(kernel, (slots[1], quads, depth * QUAD), I32, QUAD)
            streams = (
                patch.stream(layer, kernel, inputs, (n, y, x, group, first_word)),
                _weight_stream(layer, kernel, weights, (group, f // QUAD, first_word)),
            )
            multiply = functools.partial(self._multiply_step, workload, inputs, weights, own)
            sums = run_pipeline(kernel, streams, steps, [constant(0, I32)] * self._sums, multiply)
            places = itertools.product(self._pixels(own), self._filters(own))
            for number, ((dn, dy, dx), df) in enumerate(places):
                quad = from_lanes(sums[number * QUAD :][:QUAD])
                sink.store((n + dn, y + dy, x + dx, group, f + df), quad, split)

    def _thread_corner(self, kernel: GpuKernel) -> dict[str, Index]:
        """Where in the block's tile this thread's first sum lies."""
        corner = {}
        indices = kernel.threads(*reversed(self._block_shape))
        for index, group in zip(reversed(indices), self.thread_axes.split("_"), strict=True):
            places = coordinates(index, tuple(self._tilings[axis].threads for axis in group))
            for axis, place in zip(group, places, strict=True):
                corner[axis] = place * self._tilings[axis].registers
        return corner

    def _pixels(self, own: dict[str, Index]) -> list[tuple[Index, ...]]:
        along = ([own[axis] + each for each in self._tilings[axis].offsets()] for axis in "nyx")
        return list(itertools.product(*along))

    def _filters(self, own: dict[str, Index]) -> list[Index]:
        """The first of each four."""
        return [own["f"] + each for each in self._tilings["f"].offsets(QUAD)]

    def _multiply_step(
        self,
        workload: Workload,
        inputs: Tensor,
        weights: Tensor,
        own: dict[str, Index],
        step: Index,
        sums: list[Val],
    ) -> list[Val]:
        patch, loops = self._patch(workload), self._loops(workload)
        input_slot, weight_slot = (pinned(step % each.shape[0]) for each in (inputs, weights))

        def add_tap(run: Index, across: Index, down: Index, sums: list[Val]) -> list[Val]:
            words = vector_at(run * patch.read_words, patch.read_words)
            seen = [
                inputs[
                    input_slot,
                    n,
                    patch.rows.in_patch(y, down),
                    patch.columns.in_patch(x, across),
                    words,
                ]
                for n, y, x in self._pixels(own)
            ]
            for word in range(patch.read_words):
                piece = (words.lane(word) * loops[2] + down) * loops[1] + across
                quads = [
                    weights[weight_slot, f // QUAD, vector_at(piece * QUAD, QUAD)]
                    for f in self._filters(own)
                ]
                filters = [quad.lane(each) for quad in quads for each in range(QUAD)]
                pairs = itertools.product([each.lane(word) for each in seen], filters)
                sums = [
                    multiply_words(a, b, total, workload.word_dtypes)
                    for (a, b), total in zip(pairs, sums, strict=True)
                ]
            return sums

        def nest(counters: tuple[Index, ...], sums: list[Val]) -> list[Val]:
            if len(counters) == len(loops):
                run, across, down = counters
                return add_tap(run, across, down, sums)
            is_unrolled = len(loops) - len(counters) <= self.unroll
            trips = loops[len(counters)]
            return repeat(trips, sums, lambda i, s: nest((*counters, i), s), unrolled=is_unrolled)

        return nest((), sums)


def _weight_stream(
    layer: Layer, kernel: GpuKernel, tile: Tensor, corner: Sequence[Index]
) -> Stream:
    """A piece is four filters by four channels. `corner` is the group, first quad and first word."""
    (group, first_quad, first_word), taps = corner, layer.workload.taps
    assert layer.constant_weights is not None
    packed = WEIGHT_LAYOUT.pack(layer.constant_weights, "GOHWI")
    weights = kernel.constant(packed.reshape(*packed.shape[:2], -1, WIDEST_ACCESS_BYTES))
    slots, quads, depth = *tile.shape[:2], tile.shape[2] // QUAD

    def piece(step: Index, slot: Index, at: Sequence[Index]) -> Piece:
        source = (group, first_quad + at[0], first_word * taps + step * depth + at[1], Index())
        inside = all_of(map(Index.below, source, weights.shape))
        return Piece(tile.at(slot, at[0], at[1] * QUAD), weights.at(*source), inside)

    return Stream(slots, (quads, depth), WIDEST_ACCESS_BYTES, piece)
