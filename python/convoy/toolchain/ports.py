"""From the ports of a graph to the signature of its library."""

from __future__ import annotations

from typing import TYPE_CHECKING

from convoy.lowering.target import Target
from convoy.toolchain.signature import Signature, Tensor

if TYPE_CHECKING:
    from convoy.dialect.function import Port
    from convoy.dialect.graph import Graph


def signature_of(graph: Graph, target: Target, arena_bytes: int) -> Signature:
    with graph:
        return Signature(
            target=target.name,
            arch=target.arch,
            features=tuple(sorted(target.features)),
            arena_bytes=arena_bytes,
            inputs=tuple(_tensor(port) for port in graph.inputs),
            outputs=tuple(_tensor(port) for port in graph.outputs if port.count_of is None),
        )


def _tensor(port: Port) -> Tensor:
    layout = None if port.layout is None else str(port.layout)
    return Tensor(port.name, port.type.dtype, port.type.shape, layout, port.bounded_axis)
