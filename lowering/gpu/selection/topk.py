"""Top-k as a tournament: blocks sort stretches of a row, and the best of each go on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convoy.dialect.extent import capacity, minimum
from convoy.dialect.ops import TopK
from convoy.dialect.types import (
    I64,
    U64,
    TensorType,
    Value,
    ceil_div,
    round_up,
    type_of,
    with_extent,
)
from convoy.lowering.emit.index import Index, unravel
from convoy.lowering.emit.memory import Tensor
from convoy.lowering.emit.value import Val
from convoy.lowering.gpu.chips import WARP
from convoy.lowering.gpu.module import GpuKernel, GpuModule
from convoy.lowering.gpu.selection.sort import (
    place_of,
    record,
    record_columns,
    shared_capacity,
    sort_in_place,
)
from convoy.lowering.gpu.threads import share_out
from convoy.lowering.memory.views import View

_MAX_THREADS = 512


@dataclass(frozen=True)
class _Rounds:
    module: GpuModule
    op: TopK
    views: Mapping[Value, View]
    rows: int
    extent: int
    columns: int
    """Of a record."""

    def emit(self, entrants: View | None, count: int, most: int) -> None:
        """`entrants` holds `count` records for each row; in the first round, the input does.

        `most` is the largest that the count can be.
        """
        op, room = self.op, shared_capacity(self.columns)
        stretch = room if most > room >= 2 * capacity(op.k) else most
        stretches = ceil_div(count, stretch) if most > stretch else 1
        most_survivors = _survivors(most, stretch, capacity(op.k))
        winners = self._temporary(most_survivors) if most > stretch else None
        with self.module.kernel([op.name], "topk") as kernel:
            row, part = kernel.blocks(self.rows, stretches)
            kernel.threads(min(round_up(ceil_div(stretch, 2), WARP), _MAX_THREADS))
            if stretch <= room:
                records = [kernel.shared((stretch,), U64) for _ in range(self.columns)]
            else:
                records = _columns(kernel.exchange(self._temporary(stretch)), row)
            size = (count - part * stretch).at_most(stretch)
            for place in share_out(kernel, size):
                entrant = self._entrant(kernel, entrants, row, part * stretch + place)
                for column, value in zip(records, entrant, strict=True):
                    column[place,] = value
            sort_in_place(kernel, records, size)
            for place in share_out(kernel, size.at_most(op.k)):
                if winners is None:
                    self._write(kernel, row, place, place_of(records[-1][place,], self.extent))
                    continue
                for column, best in zip(
                    _columns(kernel.tensor(winners), row), records, strict=True
                ):
                    column[part * op.k + place,] = best[place,]
        if winners:
            self.emit(winners, _survivors(count, stretch, op.k), most_survivors)

    def _temporary(self, count: int) -> View:
        shape = (self.rows, self.columns, count)
        return self.module.temporary(TensorType.of(shape, U64), self.op.name)

    def _at(self, row: Index, place: Index) -> list[Index]:
        axis = self.op.axis
        at = list(unravel(row, with_extent(type_of(self.op.input).shape, axis, 1)))
        return [*at[:axis], place, *at[axis + 1 :]]

    def _entrant(
        self, kernel: GpuKernel, entrants: View | None, row: Index, place: Index
    ) -> Sequence[Val]:
        if entrants:
            return [column[place,] for column in _columns(kernel.tensor(entrants), row)]
        source = kernel.tensor(self.views[self.op.input])
        return record(source[self._at(row, place)], place.value(), self.op.largest)

    def _write(self, kernel: GpuKernel, row: Index, rank: Index, place: Index) -> None:
        views = (self.views[each] for each in (self.op.input, *self.op.results))
        source, values, indices = map(kernel.tensor, views)
        values[self._at(row, rank)] = source[self._at(row, place)]
        indices[self._at(row, rank)] = place.value().to(I64)


def _survivors(count: int, stretch: int, k: int) -> int:
    return count // stretch * k + minimum(count % stretch, k)


def _columns(records: Tensor, row: Index) -> list[Tensor]:
    _, columns, count = records.shape
    return [Tensor.strided(records.at(row, column, 0), (count,)) for column in range(columns)]


def emit_topk(module: GpuModule, op: TopK, views: Mapping[Value, View]) -> None:
    source = type_of(op.input)
    rows, extent = math.prod(with_extent(source.shape, op.axis, 1)), source.shape[op.axis]
    if rows and op.k:
        rounds = _Rounds(module, op, views, rows, extent, record_columns(source.dtype))
        rounds.emit(None, extent, capacity(extent))
