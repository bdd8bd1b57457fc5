"""Common subexpression elimination. IRDL ops cannot be marked pure, so upstream's skips them."""

from __future__ import annotations

from collections.abc import Hashable

from mlir import ir

from convoy.dialect.graph import Graph
from convoy.dialect.op import OPS


def merge_duplicates(graph: Graph) -> None:
    for function in graph.functions:
        seen: dict[Hashable, ir.Operation] = {}
        for operation in [each.operation for each in function.block]:
            if operation.name not in OPS:
                continue
            first = seen.setdefault(_identity(operation), operation)
            if first != operation:
                for duplicate, original in zip(operation.results, first.results, strict=True):
                    duplicate.replace_all_uses_with(original)
                operation.erase()


def _identity(operation: ir.Operation) -> Hashable:
    attributes = (operation.attributes[at] for at in range(len(operation.attributes)))
    return (
        operation.name,
        tuple(operation.operands),
        tuple((each.name, each.attr) for each in attributes),
        tuple(result.type for result in operation.results),
    )
