"""Sequences of a fixed length, as PyTorch writes `chunk`, `split` and `unbind`."""

from __future__ import annotations

from collections.abc import Iterable

from convoy.dialect.errors import require
from convoy.dialect.ops import constant
from convoy.dialect.types import I64
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.ops.shapes import reshaped
from convoy.importers.onnx.ops.slicing import joined, pieces_of
from convoy.importers.onnx.registry import imports
from convoy.importers.onnx.structure import MAX_NODES
from convoy.importers.onnx.tensor import Tensor

_LIMITS = "Sequences stay inside the model."


def _sequence(items: Iterable[Tensor]) -> Tensor:
    listed = tuple(items)
    length = constant(I64.type(len(listed)))
    return Tensor(length, half=any(each.half for each in listed), items=listed)


def _items(node: Node) -> tuple[Tensor, ...]:
    items = node.tensor(0).items
    require(items, "needs a sequence that is not empty")
    return items or ()


@imports("SequenceConstruct", limits=_LIMITS)
def construct(node: Node) -> Tensor:
    return _sequence(node.tensors)


@imports("SplitToSequence", limits=_LIMITS)
def split(node: Node) -> Tensor:
    source, axis = node.tensor(0), node.axis(0)
    extent, sizes = source.shape[axis], node.ints(1, "split") if node.has(1) else (1,)
    if not node.has(1) or node.tensor(1).rank == 0:
        (size,) = sizes
        require(size > 0 and extent <= size * MAX_NODES, f"cannot split {extent} by {size}")
        sizes = tuple(min(size, extent - start) for start in range(0, extent, size))
    pieces = pieces_of(source, axis, sizes)
    if node.has(1) or node.attributes.flag("keepdims", True):
        return _sequence(pieces)
    dims = source.dims[:axis] + source.dims[axis + 1 :]
    return _sequence(reshaped(each, dims) for each in pieces)


@imports("SequenceAt", limits="A constant position.", takes_sequence=True)
def at(node: Node) -> Tensor:
    items, (position,) = _items(node), node.ints(1, "position")
    require(-len(items) <= position < len(items), f"there is no item {position} of {len(items)}")
    return items[position]


@imports("ConcatFromSequence", takes_sequence=True)
def concat(node: Node) -> Tensor:
    items, stacks = _items(node), node.attributes.flag("new_axis")
    axis = node.axis(None, items[0].rank + stacks)
    if stacks:
        items = tuple(reshaped(x, [*x.dims[:axis], 1, *x.dims[axis:]]) for x in items)
    return joined(items, axis)
