"""The windows of one tile's pixels, copied out as the operands of the multiplying instruction.

A patch holds its inputs in whatever order is cheapest to copy, and the weights are put in the same
order at compile time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from convoy.dialect.types import DType, ceil_div
from convoy.lowering.cpu.instructions import split_bytes
from convoy.lowering.cpu.module import CpuKernel
from convoy.lowering.emit.control import loop
from convoy.lowering.emit.index import Index, vector_at
from convoy.lowering.emit.memory import Pointer, keep_loads_apart
from convoy.lowering.emit.value import Val, from_lanes
from convoy.lowering.mcu.dot import SPLIT_ORDER, McuDot

_MOST_COPIES_WRITTEN_OUT = 24


@dataclass(frozen=True)
class _Pieces:
    """`count` pieces of `size` inputs from `source` on in each run, which go to `target` on."""

    size: int
    count: int
    source: int
    target: int


@dataclass(frozen=True)
class PatchLayout:
    """Each run is cut into pieces of one step, and its rest into ever smaller powers of two.

    The larger pieces of all the runs come first, so that no piece lies across two steps.
    """

    dot: McuDot
    stored: DType
    runs: int
    length: int

    @property
    def steps(self) -> int:
        return ceil_div(self.runs * self.length, self.dot.depth)

    @property
    def bytes(self) -> int:
        return self.steps * self.dot.depth * self.dot.operand.itemsize

    def pieces(self) -> Iterator[_Pieces]:
        size, done = self.dot.depth, 0
        while done < self.length:
            if count := (self.length - done) // size:
                yield _Pieces(size, count, done, self.runs * done)
            size, done = size // 2, done + count * size

    def is_split(self, size: int) -> bool:
        """Whether a piece is a word of bytes, which `split_bytes` widens."""
        return not self.dot.has_helium and size == len(SPLIT_ORDER) and self.stored.itemsize == 1

    def order(self) -> list[int]:
        """For each place of a patch, the position in the window that it holds."""
        return [
            run * self.length + each.source + number * each.size + lane
            for each in self.pieces()
            for run in range(self.runs)
            for number in range(each.count)
            for lane in (SPLIT_ORDER if self.is_split(each.size) else range(each.size))
        ]

    @property
    def instructions(self) -> int:
        """To fill one patch."""
        return self.runs * sum(e.count * (4 if self.is_split(e.size) else 2) for e in self.pieces())


class Patches:
    """They lie step by step, so that one pointer with small offsets reaches all the pixels."""

    def __init__(self, kernel: CpuKernel, layout: PatchLayout, pixels: int) -> None:
        self._layout, dot = layout, layout.dot
        self._memory = kernel.scratch((layout.steps, pixels, dot.depth), dot.operand)

    def read(self, pixel: int, positions: Index) -> Val:
        return self._at(pixel, positions).load()

    def _at(self, pixel: int, positions: Index) -> Pointer:
        step, first = divmod(positions.lane(0), self._layout.dot.depth)
        return self._memory.at(step, pixel, vector_at(first, positions.lanes))

    def fill(self, windows: Sequence[Callable[[Index, Index], Val]]) -> None:
        """`windows[pixel](run, positions)` reads the image."""
        layout = self._layout
        copies = len(windows) * sum(each.count for each in layout.pieces())
        for run in _repeat(layout.runs, copies):
            for each in layout.pieces():
                for number in _repeat(each.count, len(windows)):
                    source = vector_at(each.source + number * each.size, each.size)
                    target = each.target + (run * each.count + number) * each.size
                    for pixel, read in enumerate(windows):
                        place = self._at(pixel, vector_at(target, each.size))
                        place.store(0, self._widened(read(run, source)))
                        keep_loads_apart()

    def _widened(self, inputs: Val) -> Val:
        operand = self._layout.dot.operand
        if self._layout.is_split(inputs.lanes):
            return from_lanes(split_bytes(inputs)).bits_as(operand)
        return inputs.to(operand)


def _repeat(count: int, copies: int) -> Iterator[Index]:
    """A loop whose body has so many copies, or that body written out if it is short."""
    is_short = count * copies <= _MOST_COPIES_WRITTEN_OUT
    return map(Index.of, range(count)) if is_short else loop(count)
