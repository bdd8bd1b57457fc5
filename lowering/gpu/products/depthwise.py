"""Depthwise convolution, which is bound by memory.

A thread takes a vector of channels and a run of rows, and loads each input that they share once.
Neighbouring threads follow the layout, so no shared memory is needed.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from convoy.dialect.ops import ConvTranspose
from convoy.dialect.types import F32, ceil_div
from convoy.lowering.emit.control import only_if
from convoy.lowering.emit.index import Index, vector_at
from convoy.lowering.emit.memory import Source, Tensor, read_padded
from convoy.lowering.emit.value import Val, constant, fma
from convoy.lowering.gpu.chips import CACHE_BYTES_PER_CYCLE, MEMORY_LATENCY_CYCLES, WARP
from convoy.lowering.gpu.module import GpuKernel
from convoy.lowering.gpu.products.algorithm import Algorithm, Choices, fitting, powers_of_two
from convoy.lowering.gpu.products.layer import Layer
from convoy.lowering.gpu.products.results import QUAD, Results
from convoy.lowering.gpu.products.workload import Workload
from convoy.lowering.gpu.threads import repeat

_MAX_WINDOW_ROWS = 15
_MAX_UNROLLED_TAPS = 9


@dataclass(frozen=True)
class Depthwise(Algorithm):
    rows: int
    """Of the result, for each thread."""
    threads: int

    NAME = "depthwise"
    CHOICES: ClassVar[Choices] = {"rows": range(1, 9), "threads": powers_of_two(32, 256)}

    @classmethod
    def refusal(cls, workload: Workload) -> str | None:
        g = workload.geometry
        if g.group_inputs > 1 or g.groups == 1:
            return "each group must have one input channel"
        is_tall = g.rows.size > _MAX_WINDOW_ROWS
        return f"the window has over {_MAX_WINDOW_ROWS} rows" if is_tall else None

    @classmethod
    def packing(cls, workload: Workload) -> None:
        return None

    @classmethod
    def reads_halves(cls, workload: Workload) -> bool:
        return workload.input == F32 and workload.precision == "f16"

    @classmethod
    def proposals(cls, workload: Workload) -> Iterator[Self]:
        rows = fitting((1, 2, 4, 7), workload.geometry.out_height)
        return itertools.starmap(cls, itertools.product(rows, (128, 64, 256)))

    @staticmethod
    def _lanes(workload: Workload) -> int:
        """The lanes are filters of one group or, where each has only one, groups."""
        layout = workload.layout
        if layout.axes[-1].letter != "C":
            return 1
        adjacent = workload.filters if workload.filters > 1 else workload.geometry.groups
        return math.gcd(QUAD, adjacent, layout.block("C") if layout.is_blocked else 0)

    def _input_rows(self, workload: Workload) -> list[int]:
        window = workload.geometry.rows
        taps = itertools.product(range(self.rows), range(window.size))
        return sorted({row * window.stride + tap * window.dilation for row, tap in taps})

    def cycles(self, workload: Workload) -> float:
        g, lanes = workload.geometry, self._lanes(workload)
        items = workload.sums // (lanes * g.out_height) * ceil_div(g.out_height, self.rows)
        queued = ceil_div(ceil_div(items, self.threads), workload.chip.multiprocessors)
        loads = (len(self._input_rows(workload)) + g.rows.size) * g.columns.size
        load_cycles = WARP * lanes * workload.input.itemsize / (4 * CACHE_BYTES_PER_CYCLE)
        instructions = 4 * loads + self.rows * lanes * (workload.taps + 10)
        per_warp = max(loads * load_cycles, instructions / 4)
        return MEMORY_LATENCY_CYCLES + max(
            queued * self.threads / WARP * per_warp, 2 * instructions
        )

    def emit(self, layer: Layer) -> None:
        workload, g = layer.workload, layer.workload.geometry
        with layer.kernel() as kernel:
            image, weights = layer.image(kernel), _weights(layer, kernel)
            results = Results(layer, kernel)
            for at in self._items(layer, kernel):
                n, top, x, group, f = at
                add_column = functools.partial(self._add_column, layer, image, weights, at)
                sums = [constant(0, workload.sum_dtype, max(group.lanes, f.lanes))] * self.rows
                is_small = workload.taps <= _MAX_UNROLLED_TAPS
                sums = repeat(g.columns.size, sums, add_column, unrolled=is_small)
                for row, total in enumerate(sums):
                    for _ in only_if((top + row).below(g.out_height)):
                        results.finish((n, top + row, x, group, f), total)

    def _add_column(
        self,
        layer: Layer,
        image: Source,
        weights: Tensor,
        at: Sequence[Index],
        tap: Index,
        sums: list[Val],
    ) -> list[Val]:
        (n, top, x, group, f), workload = at, layer.workload
        rows, columns, dtype = workload.geometry.rows, workload.geometry.columns, workload.sum_dtype
        y = top * rows.stride - rows.before
        x = x * columns.stride + tap * columns.dilation - columns.before
        padding = constant(layer.form.op.zero_point, image.dtype)
        seen = {
            row: read_padded(image, (n, y + row, x, group, 0), padding).to(dtype)
            for row in self._input_rows(workload)
        }
        for down in range(rows.size):
            weight = weights[group, f, down, tap, 0].to(dtype)
            sums = [
                fma(seen[row * rows.stride + down * rows.dilation], weight, total)
                for row, total in enumerate(sums)
            ]
        return sums

    def _items(self, layer: Layer, kernel: GpuKernel) -> Iterator[tuple[Index, ...]]:
        """A thread's first `[n, y, x, group, filter]`."""
        g, layout = layer.workload.geometry, layer.workload.layout
        lanes = 1 if isinstance(layer.form.op, ConvTranspose) else self._lanes(layer.workload)
        vectors = g.out_channels // lanes
        block = layout.block("C") // lanes if layout.is_blocked else 1
        inner = math.gcd(vectors, block) if layout.letters[-1] != "C" else vectors
        shape = (g.batch, vectors // inner, ceil_div(g.out_height, self.rows), g.out_width, inner)
        for n, outer, run, x, within in kernel.items(*shape, threads=self.threads):
            channels = vector_at((outer * inner + within) * lanes, lanes)
            yield n, run * self.rows, x, *divmod(channels, g.group_outputs)


def _weights(layer: Layer, kernel: GpuKernel) -> Tensor:
    """Constant weights are stored with the channels side by side."""
    if (weights := layer.constant_weights) is None:
        return layer.weights(kernel)
    by_tap = kernel.constant(weights[..., 0].transpose(2, 3, 0, 1).copy())
    return by_tap.reindexed(weights.shape, lambda g, f, y, x, _: (y, x, g, f))
