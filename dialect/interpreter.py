"""Runs a graph in numpy. This is the reference for every pass and kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from convoy.dialect.fixing import fixed_copy, has_varying_inputs
from convoy.dialect.graph import Graph
from convoy.dialect.op import Op
from convoy.dialect.types import Array, Value
from convoy.dialect.verifier import blaming

Edit: TypeAlias = Callable[[Value, Array], Array]
"""Sees each result as it is computed, and gives what later ops will read."""


def evaluate(op: Op, arrays: Mapping[Value, Array]) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):
        results = op.evaluate(arrays)
    return results if isinstance(results, tuple) else (results,)


def trace(graph: Graph, arrays: dict[Value, Array]) -> Iterator[Op]:
    """Yield each op once its results are in `arrays`, which starts with the graph's inputs."""
    for op in graph.main.ops():
        with graph, blaming(op.operation):
            arrays.update(zip(op.results, evaluate(op, arrays), strict=True))
        yield op


def _edit_origin(edit: Edit, origins: Mapping[Value, Value], value: Value, array: Array) -> Array:
    return edit(origins[value], array) if value in origins else array


def interpret(
    graph: Graph, inputs: Mapping[str, Array], edit: Edit | None = None
) -> dict[str, Array]:
    """Every output by name; bounded ones are at full capacity, beside their counts."""
    if has_varying_inputs(graph):
        fixed, origins = fixed_copy(graph, {name: np.shape(each) for name, each in inputs.items()})
        return interpret(fixed, inputs, edit and functools.partial(_edit_origin, edit, origins))
    arrays = {port.value: np.asarray(inputs[port.name]) for port in graph.inputs}
    last_reader = {value: op.operation for op in graph.main.ops() for value in op.operands}
    returned = {port.value for port in graph.outputs}
    for op in trace(graph, arrays):
        if edit:
            arrays.update({value: edit(value, arrays[value]) for value in op.results})
        for value in set(op.operands) - returned:
            if last_reader[value] == op.operation:
                del arrays[value]
    return {port.name: arrays[port.value] for port in graph.outputs}
