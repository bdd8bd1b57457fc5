"""Products with only a few pixels, such as a classifier's, which just stream their weights.

A team of threads shares each filter, and reads its weights once, side by side.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from convoy.dialect.types import F16, F32, I32, ceil_div
from convoy.lowering.emit.control import accumulate, only_if
from convoy.lowering.emit.index import Index, unravel, vector_at
from convoy.lowering.emit.value import Val, constant, select
from convoy.lowering.gpu.chips import MEMORY_LATENCY_CYCLES, SECTOR_BYTES, WARP
from convoy.lowering.gpu.instructions import multiply_words
from convoy.lowering.gpu.products.algorithm import Algorithm, Choices, fitting, powers_of_two
from convoy.lowering.gpu.products.layer import Layer
from convoy.lowering.gpu.products.results import Results
from convoy.lowering.gpu.products.workload import Workload
from convoy.lowering.gpu.threads import added, combine_across, coordinates

_MAX_PIXELS = 4
_LOADS_IN_FLIGHT = 4
_RESIDENT_THREADS = 1024


@dataclass(frozen=True)
class Matvec(Algorithm):
    team: int
    """The threads of one filter."""
    threads: int

    NAME = "matvec"
    CHOICES: ClassVar[Choices] = {"team": powers_of_two(1, 512), "threads": powers_of_two(32, 512)}

    @classmethod
    def refusal(cls, workload: Workload) -> str | None:
        g = workload.geometry
        windows = (g.rows, g.columns)
        is_inside = g.out_height <= g.height and g.out_width <= g.width
        if workload.taps > 1 or not is_inside or any(window.is_padded for window in windows):
            return "it needs a 1x1 window without padding"
        return f"it takes at most {_MAX_PIXELS} pixels" if workload.pixels > _MAX_PIXELS else None

    @classmethod
    def _pieces(cls, workload: Workload) -> int:
        packing = workload.packing(workload.word_dtypes[0])
        return packing.channels // packing.piece

    @classmethod
    def proposals(cls, workload: Workload) -> Iterator[Self]:
        teams = fitting(powers_of_two(1, 256), cls._pieces(workload))
        return itertools.starmap(cls, itertools.product(teams, (128, 256, 64)))

    def fault(self, workload: Workload) -> str | None:
        return "a team cannot be larger than its block" if self.team > self.threads else None

    def cycles(self, workload: Workload) -> float:
        threads = workload.geometry.out_channels * self.team
        waves = ceil_div(threads, workload.chip.multiprocessors * _RESIDENT_THREADS)
        rounds = ceil_div(self._pieces(workload), self.team * _LOADS_IN_FLIGHT)
        joining = 30 * self.team.bit_length() + 100 * (self.team > WARP)
        piece_bytes = workload.packing(workload.word_dtypes[0]).piece_bytes
        waste = max(4 * SECTOR_BYTES / (self.team * piece_bytes), 1)
        return waves * (rounds * MEMORY_LATENCY_CYCLES * waste + joining)

    def emit(self, layer: Layer) -> None:
        workload, g, dtypes = layer.workload, layer.workload.geometry, layer.workload.word_dtypes
        packing, pieces = workload.packing(dtypes[0]), self._pieces(workload)
        stored = F16 if dtypes[1] == F32 and workload.precision == "f16" else dtypes[1]
        teams, image_shape = self.threads // self.team, (g.batch, g.out_height, g.out_width)
        pixels = [unravel(pixel, image_shape) for pixel in range(workload.pixels)]
        with layer.kernel() as kernel:
            image = layer.packed_image(kernel, packing)
            matrix = layer.weight_matrix(kernel, stored, packing.channels)
            group, block = kernel.blocks(g.groups, ceil_div(workload.filters, teams))
            team, member = coordinates(kernel.threads(self.threads)[0], (teams, self.team))
            f = block * teams + team
            row = f.at_most(workload.filters - 1)

            def add_piece(piece: Index, sums: list[Val]) -> list[Val]:
                channels = vector_at(piece.at_most(pieces - 1) * packing.piece, packing.piece)
                weights = matrix[group, row, channels].to(dtypes[1]).bits_as(I32)
                updated = []
                for (n, y, x), before in zip(pixels, sums, strict=True):
                    at = (n, y * g.rows.stride, x * g.columns.stride, group, channels)
                    total, words = before, image[at].bits_as(I32)
                    for word in range(words.lanes):
                        total = multiply_words(words.lane(word), weights.lane(word), total, dtypes)
                    updated.append(select(piece.below(pieces), total, before))
                return updated

            trips = ceil_div(pieces, self.team)
            unrolled = min(trips, _LOADS_IN_FLIGHT)

            def add_round(number: Index, sums: list[Val]) -> list[Val]:
                for trip in range(unrolled):
                    sums = add_piece((number * unrolled + trip) * self.team + member, sums)
                return sums

            zeros = [constant(0, workload.sum_dtype)] * len(pixels)
            sums = accumulate(ceil_div(trips, unrolled), zeros, add_round)
            sums = combine_across(kernel, sums, added, self.team)
            results = Results(layer, kernel)
            for _ in only_if(member.below(1)):
                for pixel, total in zip(pixels, sums, strict=True):
                    results.store((*pixel, group, f), total)
