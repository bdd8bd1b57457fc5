"""Gives every value a view, so that reshapes, slices and concats cost nothing where they can.

Results and concats claim their operands first, last op first, so that producers write in place.
What is left gets a buffer of its own, or becomes a view of its operand.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from mlir import ir

from convoy.dialect.function import Function
from convoy.dialect.op import Op, producer
from convoy.dialect.ops import Broadcast, Concat, Constant, Reshape, Slice, Transpose
from convoy.dialect.types import Value, shape_of, type_of, with_extent
from convoy.lowering.views import Space, View


class Copy(NamedTuple):
    """The views have the same number of elements, but perhaps different shapes."""

    source: View
    target: View


def is_placed_for_free(op: Op) -> bool:
    """Whether the op needs no kernel of its own: at most the copies of `Placement.copies`."""
    if isinstance(op, Transpose):
        # Vectors run along the last axis. Moving that one is work for a kernel.
        shape = shape_of(op.input)
        moving = [axis for axis in op.permutation if shape[axis] > 1]
        return not moving or moving[-1] == max(moving)
    return isinstance(op, Constant | Reshape | Slice | Broadcast | Concat)


class Placement:
    def __init__(self, function: Function) -> None:
        self._views: dict[Value, View] = {}
        self._copies: dict[ir.Operation, list[Copy]] = {}
        for number, port in enumerate(function.inputs):
            self._views[port.value] = View.dense(port.type, Space.INPUT, port.name, number)
        outputs = [
            (port.value, View.dense(port.type, Space.OUTPUT, port.name, number))
            for number, port in enumerate(function.outputs)
        ]
        for value, view in outputs:
            self._claim(value, view)
        ops = list(function.ops())
        for op in reversed(ops):
            self._claim_operands(op)
        for op in ops:
            self._place(op)
        self.final_copies = self._needed([(self[value], view) for value, view in outputs])
        """What fills the outputs that no kernel writes in place."""

    def __getitem__(self, value: Value) -> View:
        return self._views[value]

    def copies(self, op: Op) -> list[Copy]:
        return self._copies.get(op.operation, [])

    def _claim(self, value: Value, view: View | None) -> None:
        if view and value not in self._views and not producer(value, Constant):
            self._views[value] = view

    def _claim_operands(self, op: Op) -> None:
        if isinstance(op, Concat):
            self._claim(op.result, View.dense(type_of(op.result), Space.ARENA, op.name))
            for value, part in self._parts(op):
                self._claim(value, part)
        elif isinstance(op, Reshape) and op.result in self._views:
            self._claim(op.input, self[op.result].reshaped(shape_of(op.input)))

    def _parts(self, op: Concat) -> list[tuple[Value, View]]:
        whole, rank = self[op.result], len(shape_of(op.result))
        starts = itertools.accumulate((shape_of(each)[op.dim] for each in op.inputs), initial=0)
        return [
            (
                value,
                whole.sliced(with_extent((0,) * rank, op.dim, at), (1,) * rank, shape_of(value)),
            )
            for value, at in zip(op.inputs, starts, strict=False)
        ]

    def _place(self, op: Op) -> None:
        if isinstance(op, Constant):
            self._views[op.result] = View.of_constant(op.array, op.name)
        elif isinstance(op, Concat):
            pairs = [(self[value], part) for value, part in self._parts(op)]
            self._copies[op.operation] = self._needed(pairs)
        elif is_placed_for_free(op):
            alias = self._alias(op)
            self._claim(op.result, alias or View.dense(type_of(op.result), Space.ARENA, op.name))
            source = alias or self[op.operands[0]]
            self._copies[op.operation] = self._needed([(source, self[op.result])])
        else:
            for result in op.results:
                self._claim(result, View.dense(type_of(result), Space.ARENA, op.name))

    def _alias(self, op: Op) -> View | None:
        source = self[op.operands[0]]
        if isinstance(op, Slice):
            return source.sliced(op.starts, op.steps, op.shape)
        if isinstance(op, Transpose):
            return source.transposed(op.permutation)
        if isinstance(op, Broadcast):
            return source.broadcast(op.shape)
        return source.reshaped(shape_of(op.result))

    @staticmethod
    def _needed(pairs: list[tuple[View, View]]) -> list[Copy]:
        copies = []
        for source, target in pairs:
            source = source.reshaped(target.shape) or source
            target = target.reshaped(source.shape) or target
            if 0 not in source.shape and not source.same_elements(target):
                copies.append(Copy(source, target))
        return copies
