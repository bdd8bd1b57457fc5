"""Formulas that pick or blend elements: transposes, pads, resizes and gathers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convoy.dialect import ops
from convoy.dialect.types import F32, I8, U8, Value, dense_strides, shape_of
from convoy.lowering.emit.index import Index, linear
from convoy.lowering.emit.memory import Source, broadcast_indices
from convoy.lowering.emit.value import Val, constant, select
from convoy.lowering.formulas.formula import Coordinates, Operands
from convoy.lowering.formulas.layouts import Logical, from_layout
from convoy.lowering.formulas.tables import IndexTable

Element = Callable[[Coordinates], Val]


def elementwise(op: ops.Elementwise, operands: Operands) -> Element:
    sources = {value: operands[value] for value in op.inputs}

    def element(at: Coordinates) -> Val:
        read = {value: s[broadcast_indices(s.shape, at)] for value, s in sources.items()}
        return operands.apply(op.expr, [read[value] for value in op.inputs])

    return element


def transpose(op: ops.Transpose, operands: Operands) -> Element:
    source = operands[op.input]
    return lambda at: source[[at[axis] for axis in np.argsort(op.permutation)]]


def broadcast(op: ops.Broadcast, operands: Operands) -> Element:
    source = operands[op.input]
    return lambda at: source[broadcast_indices(source.shape, at)]


def slice_(op: ops.Slice, operands: Operands) -> Element:
    source = operands[op.input]
    return lambda at: source[[i * s + b for i, s, b in zip(at, op.steps, op.starts, strict=True)]]


def layout_transform(op: ops.LayoutTransform, operands: Operands) -> Element:
    letters = op.source.letters
    plain = Logical(operands[op.input], op.source, letters, op.logical_extents)
    return lambda at: operands.padded(plain, from_layout(op.target, letters, at), 0)


def pad(op: ops.Pad, operands: Operands) -> Element:
    source = operands[op.input]
    if op.mode == "constant":
        value = None if op.value is None else operands[op.value]

        def element(at: Coordinates) -> Val:
            inner = [index - before for index, (before, _) in zip(at, op.pairs, strict=True)]
            return operands.padded(source, inner, 0 if value is None else value[()])

        return element
    mode: Any = op.mode
    axes = zip(source.shape, op.pairs, strict=True)
    tables = [IndexTable(np.pad(np.arange(n), pair, mode), operands) for n, pair in axes]
    return lambda at: source[[table[index] for table, index in zip(tables, at, strict=True)]]


def resize(op: ops.Resize, operands: Operands) -> Element:
    source = operands[op.input]
    axes = {axis: _Samples(op, axis, operands) for axis in op.resized_axes}

    def element(at: Coordinates) -> Val:
        def blend(chosen: Coordinates) -> Val:
            axis = len(chosen)
            if axis == len(at):
                return source[chosen]
            if axis not in axes:
                return blend([*chosen, at[axis]])
            samples = axes[axis]
            low = blend([*chosen, samples.first[at[axis]]])
            if samples.weights is None:
                return low
            high, weight = blend([*chosen, samples.second[at[axis]]]), samples.weights[at[axis],]
            return operands.multiply_add(high, weight, low * (1 - weight))

        return blend([])

    return element


class _Samples:
    def __init__(self, op: ops.Resize, axis: int, operands: Operands) -> None:
        first, second, weights = op.samples(axis)
        self.first, self.second = IndexTable(first, operands), IndexTable(second, operands)
        self.weights = operands.constant(weights.astype(F32)) if weights.any() else None


class _Indices:
    """An operand of coordinates, which may be negative or out of range."""

    def __init__(self, value: Value, operands: Operands) -> None:
        self._value, self._operands = value, operands
        self._tables: dict[int, IndexTable | None] = {}

    @functools.cached_property
    def _source(self) -> Source:
        return self._operands[self._value]

    def _table(self, extent: int) -> IndexTable | None:
        known = ops.constant_value(self._value)
        if known is None or not (-extent <= known.min() and known.max() < extent):
            return None
        return IndexTable(known % extent, self._operands)

    def read(self, at: Coordinates, extent: int) -> Index:
        if extent not in self._tables:
            self._tables[extent] = self._table(extent)
        if table := self._tables[extent]:
            return table[linear(at, dense_strides(shape_of(self._value)))]
        index = self._source[at]
        index = select(index < 0, index + extent, index)
        is_outside = (index < 0) | (index >= extent)
        self._operands.check_index(is_outside)
        return Index.from_value(select(is_outside, 0, index), 0, max(extent - 1, 0))


def _gathered(source: Source, at: Sequence[Index]) -> Val:
    """An empty input has no element to stand in for one out of range."""
    return source[at] if all(source.shape) else constant(0, source.dtype)


def gather(op: ops.Gather, operands: Operands) -> Element:
    source, indices = operands[op.input], _Indices(op.indices, operands)
    first, end = op.axis, op.axis + len(shape_of(op.indices))

    def element(at: Coordinates) -> Val:
        index = indices.read(at[first:end], source.shape[first])
        if source.shape == (256,) and source.dtype in (I8, U8):
            return operands.look_up_byte(source, index)
        return _gathered(source, [*at[:first], index, *at[end:]])

    return element


def gather_elements(op: ops.GatherElements, operands: Operands) -> Element:
    source, indices = operands[op.input], _Indices(op.indices, operands)

    def element(at: Coordinates) -> Val:
        index = indices.read(at, source.shape[op.axis])
        return _gathered(source, [*at[: op.axis], index, *at[op.axis + 1 :]])

    return element


def gather_nd(op: ops.GatherND, operands: Operands) -> Element:
    source, indices = operands[op.input], _Indices(op.indices, operands)
    *leading, depth = shape_of(op.indices)
    extents = source.shape[op.batch_dims : op.batch_dims + depth]

    def element(at: Coordinates) -> Val:
        row, rest = at[: len(leading)], at[len(leading) :]
        picked = [indices.read([*row, Index.of(k)], n) for k, n in enumerate(extents)]
        return _gathered(source, [*at[: op.batch_dims], *picked, *rest])

    return element
