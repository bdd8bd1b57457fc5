"""Top-k: a tournament for each row."""

from __future__ import annotations

import math
from collections.abc import Mapping

from convoy.dialect.extent import typical
from convoy.dialect.ops import TopK
from convoy.dialect.types import I64, Value, shape_of, with_extent
from convoy.lowering.cpu.module import CpuModule
from convoy.lowering.cpu.selection.tournament import Tournament
from convoy.lowering.emit.control import choose, loop, while_loop
from convoy.lowering.emit.index import Index, unravel
from convoy.lowering.emit.memory import Cell, Tensor
from convoy.lowering.emit.value import Val, constant
from convoy.lowering.kernels.selection import key_dtype, top_k_key
from convoy.lowering.memory.views import View

_WORTH_SHARING = 16_384  # Elements read, where taking one out counts as much as reading 100.


def emit_topk(module: CpuModule, op: TopK, views: Mapping[Value, View]) -> None:
    shape = shape_of(op.input)
    others = with_extent(shape, op.axis, 1)
    rows, extent = math.prod(others), shape[op.axis]
    if not rows * op.k:
        return
    with module.kernel([op.name], "topk tournament") as kernel:
        tensors = [kernel.tensor(views[each]) for each in (op.input, *op.results)]
        tournament = Tournament(kernel, extent, key_dtype(tensors[0].dtype))
        is_shared = typical(rows * (extent + 100 * op.k)) >= _WORTH_SHARING
        for row in (kernel.units if is_shared else loop)(rows):
            at = unravel(row, others)
            _select_row(op, tournament, *(_row(each, at, op.axis) for each in tensors))


def _row(tensor: Tensor, at: tuple[Index, ...], axis: int) -> Tensor:
    return tensor.reindexed((tensor.shape[axis],), lambda i: (*at[:axis], i, *at[axis + 1 :]))


def _select_row(
    op: TopK, tournament: Tournament, source: Tensor, values: Tensor, indices: Tensor
) -> None:
    def key(at: Index) -> Val:
        return top_k_key(source[at,], op.largest)

    def position(value: Val) -> Index:
        return Index.from_value(value, 0, source.shape[0] - 1)

    def next_worst() -> list[Val]:
        """The worst of the wide integers is also the key for nothing, so those go in order."""
        with while_loop(lambda: key(position(cursor.value)) > tournament.nothing):
            cursor.value += 1
        cursor.value += 1
        return [cursor.value - 1]

    tournament.fill(key)
    cursor = Cell(constant(0, I64))
    can_run_dry = source.dtype.kind != "f" and source.dtype.itemsize >= 4
    for rank in loop(op.k):
        has_keys = tournament.has_keys if can_run_dry else True
        (index,) = choose(
            has_keys, [constant(0, I64)], lambda: [tournament.take().value().to(I64)], next_worst
        )
        values[rank,], indices[rank,] = source[position(index),], index
