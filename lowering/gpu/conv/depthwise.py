"""Depthwise convolution, which is bound by memory.

A thread takes a vector of channels and a run of rows, and loads each input that they share once.
Neighbouring threads follow the layout, so no shared memory is needed.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from convoy.dialect.types import I32, DType, ceil_div
from convoy.lowering.emit.control import only_if
from convoy.lowering.emit.index import Index, all_of, vector_at
from convoy.lowering.emit.memory import Source, read_padded
from convoy.lowering.emit.value import Val, constant, fma, from_lanes, select
from convoy.lowering.gpu.chips import CACHE_BYTES_PER_CYCLE, MEMORY_LATENCY_CYCLES, WARP, WORD_BYTES
from convoy.lowering.gpu.conv.algorithm import GpuAlgorithm, fitting, powers_of_two
from convoy.lowering.gpu.conv.layer import GpuLayer
from convoy.lowering.gpu.conv.results import QUAD, Results
from convoy.lowering.gpu.instructions import multiply_words
from convoy.lowering.gpu.module import GpuKernel
from convoy.lowering.gpu.threads import repeat
from convoy.lowering.schedule.algorithm import Knobs

_MAX_WINDOW_ROWS = 15
_MAX_UNROLLED_TAPS = 9


class Depthwise(GpuAlgorithm):
    """Knobs: each of a block's `threads` computes `rows` rows of the result."""

    name = "depthwise"
    takes_varying_sizes = True

    def refusal(self) -> str | None:
        if not self.workload.is_depthwise:
            return "each group must have one input channel"
        if not self.workload.has_fixed_channels:
            return "only the pixels may vary"
        is_tall = self.geometry.rows.size > _MAX_WINDOW_ROWS
        return f"the window has over {_MAX_WINDOW_ROWS} rows" if is_tall else None

    def precedence(self) -> int:
        return 1

    def knobs(self) -> Mapping[str, Sequence[int]]:
        return {"rows": range(1, 9), "threads": powers_of_two(32, 256)}

    def reads_halves(self) -> bool:
        return self.workload.multiplies_halves

    def proposals(self) -> Iterable[Knobs]:
        heights = fitting((1, 2, 4, 7), self.geometry.out_height)
        return (
            {"rows": rows, "threads": threads} for rows in heights for threads in (128, 64, 256)
        )

    @property
    def _lanes(self) -> int:
        """The lanes are filters of one group or, where each has only one, groups."""
        workload = self.workload
        layout = workload.layout
        if layout.axes[-1].letter != "C":
            return 1
        adjacent = workload.filters if workload.filters > 1 else workload.geometry.groups
        return math.gcd(QUAD, adjacent, layout.block("C") if layout.is_blocked else 0)

    def _input_rows(self, count: int) -> list[int]:
        window = self.geometry.rows
        taps = itertools.product(range(count), range(window.size))
        return sorted({row * window.stride + tap * window.dilation for row, tap in taps})

    def cost(self, knobs: Knobs) -> float:
        workload, g, lanes = self.workload, self.geometry, self._lanes
        rows, threads = int(knobs["rows"]), int(knobs["threads"])
        items = workload.sums // (lanes * g.out_height) * ceil_div(g.out_height, rows)
        queued = ceil_div(ceil_div(items, threads), workload.chip.multiprocessors)
        loads = (len(self._input_rows(rows)) + g.rows.size) * g.columns.size
        load_cycles = WARP * lanes * workload.input_dtype.itemsize / (4 * CACHE_BYTES_PER_CYCLE)
        instructions = 4 * loads + rows * lanes * (workload.taps + 10)
        per_warp = max(loads * load_cycles, instructions / 4)
        return MEMORY_LATENCY_CYCLES + max(queued * threads / WARP * per_warp, 2 * instructions)

    def emit(self, layer: GpuLayer, knobs: Knobs) -> None:
        workload, g = layer.workload, layer.workload.sizes
        with layer.kernel() as kernel:
            image, weights = layer.image(kernel), layer.weights(kernel)
            results = Results(layer, kernel)
            for at in self._items(kernel, knobs):
                n, top, x, group, f = at
                add_column = functools.partial(self._add_column, layer, image, weights, at)
                sums = [constant(0, workload.sum_dtype, max(group.lanes, f.lanes))] * knobs["rows"]
                is_small = workload.taps <= _MAX_UNROLLED_TAPS
                sums = repeat(g.columns.size, sums, add_column, unrolled=is_small)
                for row, total in enumerate(sums):
                    for _ in only_if((top + row).below(g.out_height)):
                        results.finish((n, top + row, x, group, f), total)

    def _add_column(
        self,
        layer: GpuLayer,
        image: Source,
        weights: Source,
        at: Sequence[Index],
        tap: Index,
        sums: list[Val],
    ) -> list[Val]:
        (n, top, x, group, f), workload = at, layer.workload
        rows, columns, dtype = workload.geometry.rows, workload.geometry.columns, workload.sum_dtype
        y = top * rows.stride - rows.before
        x = x * columns.stride + tap * columns.dilation - columns.before
        padding = constant(layer.zero_point, image.dtype)
        in_words = workload.is_bytes and group.lanes == WORD_BYTES

        def read(at: Sequence[Index]) -> Val:
            return (
                _word_at(image, at, padding)
                if in_words
                else read_padded(image, at, padding).to(dtype)
            )

        seen = {row: read((n, y + row, x, group, Index())) for row in self._input_rows(len(sums))}
        for down in range(rows.size):
            weight = weights[group, f, down, tap, 0]
            add = _byte_products(weight, image.dtype) if in_words else _products(weight.to(dtype))
            sums = [
                add(seen[row * rows.stride + down * rows.dilation], total)
                for row, total in enumerate(sums)
            ]
        return sums

    def _items(self, kernel: GpuKernel, knobs: Knobs) -> Iterator[tuple[Index, ...]]:
        """A thread's first `[n, y, x, group, filter]`."""
        g, layout = self.workload.sizes, self.workload.layout
        lanes = 1 if self.workload.transposed else self._lanes
        vectors = g.out_channels // lanes
        block = layout.block("C") // lanes if layout.is_blocked else 1
        inner = math.gcd(vectors, block) if layout.letters[-1] != "C" else vectors
        shape = (
            g.batch,
            vectors // inner,
            ceil_div(g.out_height, knobs["rows"]),
            g.out_width,
            inner,
        )
        for n, outer, run, x, within in kernel.items(*shape, threads=knobs["threads"]):
            channels = vector_at((outer * inner + within) * lanes, lanes)
            yield n, run * knobs["rows"], x, *divmod(channels, g.group_outputs)


def _word_at(image: Source, at: Sequence[Index], padding: Val) -> Val:
    """Four channels of bytes, which stay in one register."""
    (n, y, x, *channel), (_, height, width, _, _) = at, image.shape
    word = image[(n, y.clamped(height), x.clamped(width), *channel)].bits_as(I32)
    inside = all_of((y.within(height), x.within(width)))
    return select(inside, word, padding.splat(WORD_BYTES).bits_as(I32))


def _products(weight: Val) -> Callable[[Val, Val], Val]:
    return lambda seen, total: fma(seen, weight, total)


def _byte_products(weight: Val, dtype: DType) -> Callable[[Val, Val], Val]:
    """`dp4a` with three of its weights zeroed takes one byte of a word, without unpacking it."""
    word, dtypes = weight.bits_as(I32), (dtype, weight.dtype)
    masks = (0xFF, 0xFF << 8, 0xFF << 16, -1 << 24)
    alone = list(enumerate(word & mask for mask in masks))
    return lambda seen, total: from_lanes(
        [multiply_words(seen, each, total.lane(lane), dtypes) for lane, each in alone]
    )
