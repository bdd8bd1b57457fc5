"""Resizes. Where each result comes from is a table, which a run fills if the sizes vary."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mlir.dialects import math

from convoy.dialect import ops
from convoy.dialect.attributes import annotate
from convoy.dialect.extent import always_below, capacity, varies
from convoy.dialect.ops.resize import COORDINATES, TIE
from convoy.dialect.types import F32, I32, DType, TensorType, shape_of
from convoy.lowering.emit.formula import Coordinates
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.memory import Source
from convoy.lowering.emit.value import Val, constant, select
from convoy.lowering.kernels.writer.generic import Writer
from convoy.lowering.kernels.writer.movement import table
from convoy.lowering.kernels.writer.tensors import SsaTensor


class _Sample(NamedTuple):
    first: Index
    second: Index | None = None
    weight: Val | None = None
    """Of the second."""


def resize(op: ops.Resize, writer: Writer) -> SsaTensor:
    source = writer[op.input]
    samplers = {axis: _sampler(op, axis, writer) for axis in op.resized_axes}

    def element(at: Coordinates) -> Val:
        samples = [samplers.get(axis, _Sample)(index) for axis, index in enumerate(at)]

        def blend(chosen: Coordinates) -> Val:
            if len(chosen) == len(at):
                return source[chosen]
            first, second, weight = samples[len(chosen)]
            low = blend([*chosen, first])
            if second is None or weight is None:
                return low
            return low.like(
                math.fma(blend([*chosen, second]).ir, weight.ir, (low * (1 - weight)).ir)
            )

        return blend([])

    return writer.pointwise(op.infer(), element)


def _sampler(op: ops.Resize, axis: int, writer: Writer) -> Callable[[Index], _Sample]:
    if not varies(shape_of(op.input)[axis], op.shape[axis]):
        first, second, weights = op.samples(axis)
        firsts = table(first, writer)
        if not weights.any():
            return lambda index: _Sample(firsts([index]))
        seconds, stored = table(second, writer), writer.constant(weights.astype(F32))
        return lambda index: _Sample(firsts([index]), seconds([index]), stored[index,])
    if repeats := _repeats(op, axis):
        return lambda index: _Sample(index // repeats)
    return _from_run_time_tables(op, axis, writer)


def _repeats(op: ops.Resize, axis: int) -> int:
    """How often each element comes, if the axis only repeats them. Otherwise 0."""
    old, new = shape_of(op.input)[axis], op.shape[axis]
    times = capacity(new) // capacity(old)
    is_whole = new == old * times and (not op.scales or op.scales[axis] == times)
    if op.mode != "nearest" or op.coordinates == "align_corners" or not is_whole:
        return 0
    # The other modes see the extents only as their ratio, so the largest stands for all.
    places = op.places(capacity(old), capacity(new), times)
    return times if np.array_equal(places, np.arange(capacity(new)) // times) else 0


def _from_run_time_tables(op: ops.Resize, axis: int, writer: Writer) -> Callable[[Index], _Sample]:
    old, new = shape_of(op.input)[axis], op.shape[axis]
    grows = op.scales[axis] >= 1 if op.scales else always_below(old, new + 1)

    def tabled(dtype: DType, entry: Callable[[Val], Val], **notes: object) -> Source:
        described = TensorType((new,), dtype)
        made = writer.pointwise(described, lambda at: entry(_place(op, axis, at[0], writer)))
        annotate(made.ir.owner, is_table=True, **notes)
        return writer.elements(made)

    def places(rounding: str) -> Callable[[Index], Index]:
        found = tabled(I32, lambda x: writer.call(rounding, x).to(I32), limit=old, creeps=grows)
        return lambda index: Index.from_value(found[index,], 0, old - 1)

    firsts = places("floor")
    if op.mode == "nearest":
        return lambda index: _Sample(firsts(index))
    seconds, weights = places("ceil"), tabled(F32, lambda x: x - writer.call("floor", x))
    return lambda index: _Sample(firsts(index), seconds(index), weights[index,])


def _place(op: ops.Resize, axis: int, index: Index, writer: Writer) -> Val:
    """As `Resize.places`, for one position."""
    old, new = constant(shape_of(op.input)[axis], F32), constant(op.shape[axis], F32)
    scale = constant(op.scales[axis], F32) if op.scales else new / old
    x = index.value().to(F32)
    if op.coordinates == "align_corners":
        where = x * (old - 1) / select(new > 1, new - 1, 1)
    elif op.coordinates == "pytorch_half_pixel":
        where = select(new > 1, (x + 0.5) / scale - 0.5, x)
    else:
        where = COORDINATES[op.coordinates](x, scale, old, new)
    if op.mode == "nearest":
        below, above = writer.call("floor", where), writer.call("ceil", where)
        where = {
            "round_prefer_floor": lambda: select(where - below > TIE, above, below),
            "round_prefer_ceil": lambda: select(above - where > TIE, below, above),
            "floor": lambda: below,
            "ceil": lambda: above,
        }[op.rounding]()
    return select(where < 0, 0, select(where > old - 1, old - 1, where))
