"""Decides which layers run as one kernel, so that the tensors between them stay in cache."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from convoy.dialect.op import producer
from convoy.dialect.ops import Convolution, Elementwise, LayoutTransform, Pool, Resize, Transpose
from convoy.dialect.types import F32, Value, type_of
from convoy.lowering.cpu.layer import Layer
from convoy.lowering.formulas.fusion import only_feeds
from convoy.lowering.placement import is_placed_for_free
from convoy.lowering.target import CpuTarget

_MAX_LAYERS = 4  # Each thread recomputes the rows at its edge, more of them for every layer.
_MIN_SHARE_OF_CACHE = 0.5
_MIN_WIDTH = 18  # Narrower rows leave the register tiles part empty.


def chains(layers: Iterable[Layer], target: CpuTarget) -> dict[Value, list[Layer]]:
    """Each chain of layers, by the result of its last."""
    runs: dict[Value, list[Layer]] = {}
    for layer in layers:
        before = runs.get(layer.op.input)
        joins = before is not None and _can_join(before[-1], layer) and _pays(layer, target)
        run = runs[layer.op.result] = runs.pop(layer.op.input) if joins else []
        run.append(layer)
    return {chain[-1].op.result: chain for run in runs.values() for chain in _cut(run, target)}


def _cut(run: list[Layer], target: CpuTarget) -> Iterator[list[Layer]]:
    """Take the longest chains that fit the cache, and end each at its smallest tensor."""
    while run:
        weights = itertools.accumulate(layer.weight_bytes for layer in run[:_MAX_LAYERS])
        length = max(sum(total < target.l2_bytes // 2 for total in weights), 1)
        if length < len(run):
            length = min(range(length, 0, -1), key=lambda end: _input_bytes(run[end]))
        yield run[:length]
        run = run[length:]


def _has_image_rows(layer: Layer) -> bool:
    """Whether the layer's images are its tensors as they are, so that two layers agree on them."""
    op = layer.op
    if isinstance(op, Pool):
        return len(op.window) == 4
    return isinstance(op, Convolution) and str(op.layout) == "NHWC"


def _can_join(first: Layer, second: Layer) -> bool:
    rows_agree = _has_image_rows(first) and _has_image_rows(second)
    return first.works_by_rows and rows_agree and only_feeds(first.op.result, second.op)


def _input_bytes(layer: Layer) -> int:
    """8-bit tensors count like floats: in a chain they save being narrowed and widened again."""
    return F32.itemsize * type_of(layer.op.input).size // layer.geometry.batch


def _pays(layer: Layer, target: CpuTarget) -> bool:
    g = layer.geometry
    is_large = _input_bytes(layer) > target.l2_bytes * _MIN_SHARE_OF_CACHE
    return is_large and g.width >= _MIN_WIDTH and g.in_channels > 4


def computes_its_input(layer: Layer) -> bool:
    """Whether the op before a chain is better done while the chain copies its rows in."""
    op = producer(layer.op.input)
    if op is None or is_placed_for_free(op) or not only_feeds(layer.op.input, layer.op):
        return False
    if isinstance(op, LayoutTransform | Transpose):
        return layer.geometry.in_channels <= 4  # More channels need a real transposition.
    return isinstance(op, Elementwise | Resize) and _has_image_rows(layer)
