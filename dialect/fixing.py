"""A graph whose sizes vary, fixed at the shapes of one run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from mlir import ir

from convoy.dialect.errors import require
from convoy.dialect.extent import Symbol, value_at, varies
from convoy.dialect.graph import Graph
from convoy.dialect.input_extents import symbol_behind, values_of
from convoy.dialect.op import Op
from convoy.dialect.ops import Pad
from convoy.dialect.types import Shape, TensorType, Value, shape_of, type_of, typical_shape


class Fixed(NamedTuple):
    graph: Graph
    origins: Mapping[Value, Value]
    """For each of its values, the one that it stands for."""


def has_varying_inputs(graph: Graph) -> bool:
    return any(varies(*port.type.shape) for port in graph.inputs)


def at_shapes(graph: Graph, shapes: Mapping[str, Shape] | None = None) -> Graph:
    """The graph with these input shapes, or the typical ones. One that is fixed is not copied."""
    return fixed_copy(graph, shapes).graph if has_varying_inputs(graph) else graph


def fixed_copy(graph: Graph, shapes: Mapping[str, Shape] | None = None) -> Fixed:
    symbols, copy = _symbol_values(graph, shapes or {}), graph.clone()
    copy.tables.notes.update(graph.tables.notes)
    with copy:
        main, outputs = copy.main, copy.outputs
        for port in (inputs := copy.inputs):
            found = type_of(port.value)
            port.value.set_type(TensorType(_at(found.shape, symbols), found.dtype).to_mlir())
        pairs = zip(inputs, graph.inputs, strict=True)
        origins = {new.value: old.value for new, old in pairs}
        rebuilt = {port.value: port.value for port in inputs}
        for op, original in zip(main.ops(), graph.main.ops(), strict=True):
            with ir.InsertionPoint(op.operation), op.operation.location:
                results = _fixed_op(op, symbols).map_operands(rebuilt.__getitem__).build_all()
                for old, new, origin in zip(op.results, results, original.results, strict=True):
                    rebuilt[old] = _with_shape(new, _at(shape_of(old), symbols))
                    origins[rebuilt[old]] = origin
        main.set_outputs([dataclasses.replace(e, value=rebuilt[e.value]) for e in outputs])
        main.remove_dead_ops()
    return Fixed(copy, origins)


def _symbol_values(graph: Graph, shapes: Mapping[str, Shape]) -> dict[Symbol, int]:
    values: dict[Symbol, int] = {}
    for port in graph.inputs:
        extents = port.type.shape
        shape = shapes.get(port.name, typical_shape(extents))
        mismatch = f"input {port.name!r} is a {port.type}, so it cannot have shape {shape}"
        require(len(shape) == len(extents), mismatch)
        for extent, size in zip(extents, shape, strict=True):
            require(size in values_of(extent), mismatch)
            if varies(extent):
                symbol = symbol_behind(extent)
                value = symbol.low + values_of(extent).index(size)
                require(values.setdefault(symbol, value) == value, mismatch)
    return values


def _at(held: Any, symbols: Mapping[Symbol, int]) -> Any:
    if isinstance(held, tuple):
        return tuple(value_at(each, symbols) for each in held)
    return value_at(held, symbols)


def _fixed_op(op: Op, symbols: Mapping[Symbol, int]) -> Op:
    names = (field.name for field in dataclasses.fields(op) if field.init)
    return op.with_(**{name: _at(getattr(op, name), symbols) for name in names})


def _with_shape(value: Value, shape: Shape) -> Value:
    """An NMS of fewer boxes has fewer rows, and its readers expect those of the most."""
    growth = tuple(new - old for old, new in zip(shape_of(value), shape, strict=True))
    return Pad(value, (0,) * len(shape) + growth).build() if any(growth) else value
