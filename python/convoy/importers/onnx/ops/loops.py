"""`Loop` and `Scan`, unrolled. Trips after a run-time stop still run, with no effect."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto

from convoy.dialect.composites import reshape
from convoy.dialect.errors import require
from convoy.dialect.expr import Arg, Call, Const
from convoy.dialect.extent import capacity, least, maximum
from convoy.dialect.op import producer
from convoy.dialect.ops import Concat, Elementwise, Reduce, Reshape, constant, elementwise
from convoy.dialect.types import I64, Value, type_of
from convoy.importers.onnx.lengths import as_value, new_count
from convoy.importers.onnx.node import Node, Session, normalized_axes
from convoy.importers.onnx.ops.branching import (
    Condition,
    advising_to_pin,
    both,
    condition_of,
    decided,
    either,
    only_where,
    terms_of,
)
from convoy.importers.onnx.ops.shapes import reshaped
from convoy.importers.onnx.ops.slicing import sliced, stacked
from convoy.importers.onnx.registry import Bounded, imports
from convoy.importers.onnx.tensor import Tensor, common_dim

_ENDLESS = 2**31 - 1  # Exporters give a `while` loop the largest int32 or int64 as its trip count.


class _Trips:
    """The results of the trips so far."""

    def __init__(self, node: Node, initial: Sequence[Tensor]) -> None:
        self._session, self._body = node.session, node.subgraph("body")
        self.nodes = max(len(node.attributes.get("body", AttributeProto.GRAPH).node), 1)
        # The body sees each trip's own results, so that a counter in them stays constant.
        self.carried, self.final = list(initial), list(initial)
        self.rows: list[list[Tensor]] = []
        self.taken: list[Condition] = []

    def run(self, taken: Condition, inputs: Sequence[Tensor], skipped: int = 0) -> list[Tensor]:
        """Returns the first `skipped` results. The carried ones follow, and then the rows."""
        self._session.unroll(self.nodes)
        with only_where(self._session, taken):
            results = self._body(inputs)
        end = skipped + len(self.carried)
        require(len(results) >= end, f"the body needs at least {end} outputs")
        self.carried = results[skipped:end]
        pairs = zip(self.carried, self.final, strict=True)
        self.final = [either(self._session, taken, *pair) for pair in pairs]
        self.rows.append(results[end:])
        self.taken.append(taken)
        return results[:skipped]

    def count(self) -> int:
        certain = sum(each is True for each in self.taken)
        flags = tuple(reshape(each, (1,)) for each in self.taken if not isinstance(each, bool))
        if not flags:
            return certain
        total = Reduce(elementwise("to_i64(x0)", Concat(flags, 0).build()), "sum", (0,)).build()
        return new_count(reshape(total, ()), 0, len(flags)) + certain

    def stack(self, number: int, count: int, axis: int = 0, *, backward: bool = False) -> Tensor:
        items = [row[number] for row in self.rows]
        require(items[0].items is None, "cannot stack sequences")
        (axis,) = normalized_axes([axis], items[0].rank + 1)
        span = (count - 1, count, -1) if backward else (0, count, 1)
        return dataclasses.replace(sliced(stacked(items, axis), {axis: span}), half=items[0].half)


def _ceiling(session: Session, value: Value) -> int | None:
    """The constant that a `Min` or a `Clip` keeps a run-time number under."""
    while True:
        op = producer(value)
        if isinstance(op, Reshape) or (
            isinstance(op, Elementwise) and str(op.expr) == "to_i64(x0)"
        ):
            value = op.operands[0]
        elif isinstance(op, Elementwise) and isinstance(op.expr, Call):
            break
        else:
            return None
    arguments = op.expr.arguments
    for each in {"min": arguments, "clip": arguments[-1:]}.get(op.expr.function, ()):
        found = session.folder.contents(op.inputs[each.number]) if isinstance(each, Arg) else None
        if isinstance(found, np.ndarray) and found.dtype != object:
            return int(found.flat[0])
        if isinstance(each, Const) and each.value < _ENDLESS:
            return int(each.value)
    return None


def _trip_count(node: Node) -> int:
    if not node.has(0):
        return _ENDLESS
    require(type_of(node[0]).size == 1, "the trip count must have one element")
    is_unknown = not isinstance(node.session.folder.contents(node[0]), np.ndarray)
    most = _ceiling(node.session, node[0]) if is_unknown else None
    if most is None or most <= 0:
        return 0 if most is not None else maximum(node.dims(0, "the trip count")[0], 0)
    return new_count(elementwise("max(to_i64(x0), 0)", reshape(node[0], ())), 0, most)


def _reaches(count: int, trip: int) -> Condition:
    if isinstance(count, int) or not least(count) <= trip < capacity(count):
        return trip < capacity(count)
    return elementwise(f"gt(x0, {trip})", as_value(count))


_LIMITS = "Unrolled, so the number of trips needs a bound that is known at compile time."


@imports("Loop", limits=_LIMITS, bounded=Bounded.HANDLED, takes_sequence=True)
def loop(node: Node) -> list[Tensor]:
    session, limit = node.session, _trip_count(node)
    trips = _Trips(node, [node.tensor(position) for position in range(2, len(node.inputs))])
    going = condition_of(session, node[1]) if node.has(1) else True
    # Some converters declare the trip's number and the condition as vectors of one element.
    declared = node.attributes.get("body", AttributeProto.GRAPH).input
    require(len(declared) >= 2, "the body needs inputs for the trip's number and the condition")
    shapes = [(1,) * min(len(each.type.tensor_type.shape.dim), 1) for each in declared[:2]]
    true, conditions = Tensor(constant(np.full(shapes[1], True))), [going]

    def inputs(trip: int) -> list[Tensor]:
        return [Tensor(constant(np.full(shapes[0], trip, I64))), true, *trips.carried]

    seen = {true.value}
    with advising_to_pin(session, conditions):
        while (taken := both(going, _reaches(limit, trip := len(trips.rows)))) is not False:
            (said,) = trips.run(taken, inputs(trip), 1)
            conditions.append(condition_of(session, said.value))
            going = both(going, conditions[-1])
            # Only a term that is worked out anew for each trip can end the unrolling early.
            terms = {term for term in terms_of(said.value) if decided(session, term) is True}
            if going is not False and terms <= seen:
                session.unroll(0, ahead=(capacity(limit) - trip - 1) * trips.nodes)
            seen |= terms
        if not trips.rows and node.output_count > len(trips.carried):
            # Only a trip tells the shape of the rows.
            trips.run(False, inputs(0), 1)
        count = limit if going is True else trips.count()
        stacks = range(len(trips.rows[0]) if trips.rows else 0)
        return [*trips.final, *(trips.stack(number, count) for number in stacks)]


def _item(source: Tensor, axis: int, position: int) -> Tensor:
    dims = source.dims
    del dims[axis]
    item = reshaped(sliced(source, {axis: (position, 1, 1)}), dims)
    return dataclasses.replace(item, half=source.half)


def _scan(node: Node, inputs: Sequence[Tensor], directions: str) -> list[Tensor]:
    ints, scanned = node.attributes.ints, node.attributes.int("num_scan_inputs")
    require(0 < scanned <= len(inputs), f"cannot scan {scanned} of {len(inputs)} inputs")
    trips, sources = _Trips(node, inputs[:-scanned]), inputs[-scanned:]
    given, backwards = ints("scan_input_axes", [0] * scanned), ints(directions, [0] * scanned)
    require(len(given) == len(backwards) == scanned, "needs an axis and a direction for each input")
    axes = [normalized_axes([a], each.rank)[0] for a, each in zip(given, sources, strict=True)]
    count = common_dim([each.dims[axis] for axis, each in zip(axes, sources, strict=True)])
    require(capacity(count), "cannot scan an empty axis")
    node.session.unroll(0, ahead=capacity(count) * trips.nodes)
    for trip in range(capacity(count)):
        places = (maximum(count - (trip + 1), 0) if each else trip for each in backwards)
        trips.run(_reaches(count, trip), [*trips.carried, *map(_item, sources, axes, places)])
    zeros = [0] * len(trips.rows[0])
    axes, backwards = list(ints("scan_output_axes", zeros)), ints("scan_output_directions", zeros)
    require(
        len(axes) == len(backwards) == len(zeros), "needs an axis and a direction for each output"
    )
    stack = functools.partial(trips.stack, count=count)
    return trips.final + [stack(n, axis=a, backward=bool(backwards[n])) for n, a in enumerate(axes)]


@imports("Scan", limits="Unrolled. In opset 8, no `sequence_lens`.", bounded=Bounded.HANDLED)
def scan(node: Node) -> list[Tensor]:
    if node.opset > 8:
        return _scan(node, node.tensors, "scan_input_directions")
    require(not node.has(0), "sequence_lens is not supported")
    inputs = [node.tensor(position) for position in range(1, len(node.inputs))]
    require(all(each.rank and not each.length for each in inputs), "needs a static batch axis")
    batch = capacity(common_dim([each.shape[0] for each in inputs]))
    results = [_scan(node, [_item(x, 0, n) for x in inputs], "directions") for n in range(batch)]
    stacks = zip(*results, strict=True)
    return [dataclasses.replace(stacked(each, 0), half=each[0].half) for each in stacks]
