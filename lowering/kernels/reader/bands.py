"""Finds the nodes of a function that can be computed a few rows at a time, in one kernel."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from convoy.lowering.emit import scope
from convoy.lowering.emit.formula import Coordinates
from convoy.lowering.emit.index import unknown
from convoy.lowering.kernels.reader.network import Network
from convoy.lowering.kernels.reader.nodes import Alias, Computed, Node
from convoy.lowering.kernels.reader.terms import Read


class Band(NamedTuple):
    """Nodes of one rank. Each reads the earlier ones only at its own place along the `axes`."""

    nodes: tuple[Node, ...]
    """Nothing else reads any but the last."""
    axes: tuple[int, ...]


def find_bands(network: Network, taken: Collection[Node]) -> dict[Node, Band]:
    """Each node's band, if it has one. The nodes that are `taken` have kernels of their own."""
    found: dict[Node, Band] = {}
    for nodes in (network.stored_in(call) for call in network.calls if call):
        if (
            len(nodes) > 1
            and all(map(network.is_read_in_its_call, nodes[:-1]))
            and all(each.type.size and each not in taken for each in nodes)
            and not any(map(network.is_view, nodes))
            and all(isinstance(each, Alias | Computed) for each in nodes)
            and len({len(each.shape) for each in nodes}) == 1
        ):
            with scope.dry_run():
                found |= dict.fromkeys(nodes, Band(nodes, _kept_axes(network, nodes)))
    return found


def _kept_axes(network: Network, nodes: tuple[Node, ...]) -> tuple[int, ...]:
    extents = zip(*(each.shape for each in nodes), strict=True)
    kept = {axis for axis, each in enumerate(extents) if len(set(each)) == 1}
    for node in nodes:
        at = [unknown(extent) for extent in node.shape]
        for source, seen in _reads(network, node, at):
            if source in nodes:
                kept = {axis for axis in kept if seen[axis].is_always(at[axis])}
    return tuple(sorted(kept))


def _reads(network: Network, node: Node, at: Coordinates) -> Iterator[tuple[Node, Coordinates]]:
    """The stored elements that one element takes. What is not plain may be anywhere."""

    def anywhere(source: Node) -> Coordinates:
        return [unknown(extent or 1) for extent in source.shape]

    if isinstance(node, Alias):
        direct = [(node.source, node.locate(node.source, at))]
    elif isinstance(node, Computed):
        counters = [*at, *(unknown(extent or 1) for extent in node.taps)]
        direct = [(each, at) for each in node.initial if node.taps]
        for read in (each for each in node.terms if isinstance(each, Read)):
            pairs = zip(read.at, anywhere(read.node), strict=True)
            direct.append((read.node, [e.line(counters) if e.line else i for e, i in pairs]))
    else:
        direct = [(source, anywhere(source)) for source in node.sources]
    for source, seen in direct:
        yield from _reads(network, source, seen) if source in network.inlined else [(source, seen)]
