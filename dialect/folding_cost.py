"""What folding a graph's constants would take, worked out from the types alone."""

from __future__ import annotations

import dataclasses

from convoy.dialect.graph import Graph
from convoy.dialect.op import has_one_user
from convoy.dialect.ops import Constant, Reshape, Slice, Transpose
from convoy.dialect.types import Value, type_of
from convoy.dialect.verifier import blaming


def require_foldable(graph: Graph) -> None:
    """Refuse a graph whose folding would overdraw its budget, before any of it is done."""
    with graph:
        made = graph.tables.budget
        held = sum(each.nbytes for each in graph.tables.weights.values())
        budget = dataclasses.replace(made, stored=max(made.stored, held - made.spent))
        constants: set[Value] = set()
        for op in (op for function in graph.functions for op in function.ops()):
            if op.has_varying_sizes or not constants.issuperset(op.operands):
                continue
            constants.update(op.results)
            replaces_input = isinstance(op, Reshape | Slice | Transpose) and has_one_user(op.input)
            if not replaces_input and not isinstance(op, Constant):
                with blaming(op.operation):
                    budget.spend(sum(type_of(each).nbytes for each in op.results), "result")
