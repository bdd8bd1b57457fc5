"""Formulas that fold many elements into one: reductions and pools."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from convoy.dialect import ops
from convoy.dialect.types import F32, I32, I64, DType, Shape, highest, lowest, with_extent
from convoy.lowering.emit.floats import is_nan
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.memory import broadcast_indices
from convoy.lowering.emit.value import Val, select
from convoy.lowering.formulas.formula import Coordinates, Formula, Operands, Reduction, Totals


def with_epilogue(op: ops.Fusable, operands: Operands, total: Formula) -> Formula:
    extras = [operands[value] for value in op.extras]

    def finish(at: Coordinates, totals: Totals) -> Val:
        others = [extra[broadcast_indices(extra.shape, at)] for extra in extras]
        return operands.apply(op.epilogue, [total.finish(at, totals), *others])

    return dataclasses.replace(total, dtype=op.infer().dtype, finish=finish)


def _fold(
    kind: str,
    dtype: DType,
    extents: Shape,
    term: Callable[[Coordinates, Coordinates], Val],
    operands: Operands,
) -> Reduction:
    function, identity = {
        "max": ("max", lowest(dtype)),
        "min": ("min", highest(dtype)),
        "prod": ("mul", 1),
    }.get(kind, ("add", 0))

    def merge(totals: Totals, others: Totals) -> Totals:
        return [operands.call(function, others[0], totals[0])]

    def step(at: Coordinates, tap: Coordinates, totals: Totals) -> Totals:
        return merge(totals, [term(at, tap).to(dtype)])

    return Reduction(extents, [(identity, dtype)], step, merge)


def _sum_dtype(source: DType, result: DType, count: int) -> DType:
    """Narrow integers sum exactly on their way to a float."""
    is_exact = source.kind in "iu" and result == F32 and count * 256**source.itemsize < 2**31
    return I32 if is_exact else result


def reduce(op: ops.Reduce, operands: Operands) -> Formula:
    source, result, axes = operands[op.input], op.infer_sum(), sorted(op.axes)
    extents = tuple(source.shape[axis] for axis in axes)
    count = math.prod(extents)

    def term(at: Coordinates, tap: Coordinates) -> Val:
        return source[[tap[axes.index(a)] if a in axes else i for a, i in enumerate(at)]]

    def finish(at: Coordinates, totals: Totals) -> Val:
        return totals[0].to(result.dtype) / count if op.kind == "mean" else totals[0]

    fold = _fold(op.kind, _sum_dtype(source.dtype, result.dtype, count), extents, term, operands)
    return with_epilogue(op, operands, Formula(result.shape, result.dtype, finish, fold))


def arg_reduce(op: ops.ArgReduce, operands: Operands) -> Formula:
    source, axis = operands[op.input], op.axis
    extent = source.shape[axis]
    place_dtype = I32 if extent < 2**31 else I64

    def merge(totals: Totals, others: Totals) -> Totals:
        (best, place), (rival, rival_place) = totals, others
        beats = rival > best if op.kind == "max" else rival < best
        ties = rival.compare("eq", best)
        if source.dtype.kind == "f":  # As in numpy, NaN beats every number.
            beats |= is_nan(rival) & ~is_nan(best)
            ties |= is_nan(rival) & is_nan(best)
        wins = beats | ties & (rival_place > place if op.last else rival_place < place)
        return [select(wins, rival, best), select(wins, rival_place, place)]

    def step(at: Coordinates, tap: Coordinates, totals: Totals) -> Totals:
        rival = source[[*at[:axis], tap[0], *at[axis + 1 :]]]
        return merge(totals, [rival, tap[0].value().to(place_dtype)])

    worst = lowest(source.dtype) if op.kind == "max" else highest(source.dtype)
    identity = [(worst, source.dtype), (-1 if op.last else extent, place_dtype)]
    fold = Reduction((extent,), identity, step, merge)
    return Formula(with_extent(source.shape, axis, 1), I64, lambda at, t: t[1].to(I64), fold)


def pool(op: ops.Pool, operands: Operands) -> Formula:
    source, result, windows = operands[op.input], op.infer_sum(), op.windows
    axes = [axis for axis, window in enumerate(windows) if window.size > 1]
    extents = tuple(windows[axis].size for axis in axes)
    dtype = _sum_dtype(source.dtype, result.dtype, math.prod(extents))
    fill = lowest(source.dtype) if op.kind == "max" else op.zero_point

    def term(at: Coordinates, tap: Coordinates) -> Val:
        taps = dict(zip(axes, tap, strict=True))
        seen = [
            index * window.stride + taps.get(axis, Index()) * window.dilation - window.before
            for axis, (index, window) in enumerate(zip(at, windows, strict=True))
        ]
        element = operands.padded(source, seen, fill).to(dtype)
        return element - op.zero_point if op.zero_point else element

    counts = [op.counts(axis) for axis in range(result.rank)] if op.kind == "mean" else []
    fixed = math.prod(int(each[0]) for each in counts if each.min() == each.max())
    varying = {
        axis: operands.constant(each.astype(result.dtype))
        for axis, each in enumerate(counts)
        if each.min() != each.max()
    }

    def finish(at: Coordinates, totals: Totals) -> Val:
        total = totals[0].to(result.dtype)
        count: Val | int = fixed
        for axis, table in varying.items():
            count = table[at[axis],] * count
        return total / count if counts else total

    fold = _fold(op.kind, dtype, extents, term, operands)
    return with_epilogue(op, operands, Formula(result.shape, result.dtype, finish, fold))
