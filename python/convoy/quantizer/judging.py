"""The error of a quantised model against the float one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convoy.dialect.extent import varies
from convoy.dialect.function import Function
from convoy.dialect.op import producer
from convoy.dialect.ops import Concat, Elementwise, Nms, Reshape, Slice, Transpose
from convoy.dialect.types import F64, I32, Array, Value, dtype_of, shape_of, with_extent
from convoy.passes.int8.placement import selected_values
from convoy.run.agreement import distances


class Judged(NamedTuple):
    name: str
    value: Value


def judged_tensors(function: Function) -> list[Judged]:
    """The outputs that are amounts. Labels, masks and lists of detections jump at the least error,
    so the last amounts before them stand in for them."""
    selected = selected_values(function)
    varying = function.dependents(port.value for port in function.inputs)
    outputs = {port.value: port.name for port in function.outputs}
    names, found = {value: f"what {name} comes from" for value, name in outputs.items()}, []
    for op in reversed(list(function.ops())):
        for value in (each for each in op.results if each in names and each in varying):
            is_amount = value not in selected and dtype_of(value).kind == "f"
            if is_amount and (value in outputs or not isinstance(op, Reshape | Transpose)):
                found.append(Judged(outputs.get(value, names[value]), value))
                continue
            names |= dict.fromkeys(op.operands, names[value])
            if isinstance(op, Nms):
                names |= {op.boxes: "boxes before NMS", op.scores: "scores before NMS"}
    counts: Counter[str] = Counter()
    for at, (name, value) in enumerate(found := found[::-1]):
        counts[name] += 1
        found[at] = Judged(name if counts[name] == 1 else f"{name} ({counts[name]})", value)
    return found


def parts_of(value: Value) -> Array:
    """For each element, which of the concatenated tensors it came from. The array broadcasts.

    A detector's boxes and scores may share an output, and the boxes would drown the scores' error.
    """
    shape = shape_of(value)
    match op := producer(value):
        case Concat() if not varies(*(shape_of(each)[op.dim] for each in op.inputs)):
            return _joined(op)
        case Concat() if (first := parts_of(op.inputs[0])).shape[op.dim] == 1:
            return first  # A detector's levels, which are alike.
        case Transpose():
            return op.evaluate({op.input: parts_of(op.input)})
        case Reshape() | Slice() if (parts := parts_of(op.input)).any():
            if not varies(*shape, *shape_of(op.input)):
                return op.evaluate({op.input: np.broadcast_to(parts, shape_of(op.input))})
            if shape and parts.size == parts.shape[-1] == shape[-1]:
                return parts.reshape(*[1] * (len(shape) - 1), -1)
        case Elementwise():
            if len(full := [each for each in op.inputs if shape_of(each) == shape]) == 1:
                return parts_of(full[0])
    return np.zeros((1,) * len(shape), I32)


def _joined(op: Concat) -> Array:
    pieces, count = [], 0
    for each in op.inputs:
        pieces.append(parts_of(each) + count)
        count = int(pieces[-1].max(initial=count)) + 1
    across = np.broadcast_shapes(*(with_extent(each.shape, op.dim, 1) for each in pieces))
    shapes = (with_extent(across, op.dim, shape_of(each)[op.dim]) for each in op.inputs)
    return np.concatenate([*map(np.broadcast_to, pieces, shapes)], op.dim)


def _norms(arrays: Sequence[Array], parts: Array) -> Array:
    """The root of the mean squared norm of each part."""
    squares = np.zeros(parts.max(initial=0) + 1)
    for array in arrays:
        places = np.broadcast_to(parts, array.shape).ravel()
        squares += np.bincount(places, np.square(array, dtype=F64).ravel(), len(squares))
    return np.sqrt(squares / len(arrays))


def sizes_of(arrays: Sequence[Array], parts: Array) -> Array:
    """The typical norm of each part, without the infinities that stand for masked scores."""
    return _norms([np.where(np.isfinite(each), each, 0) for each in arrays], parts)


def relative_error(
    found: Sequence[Array], expected: Sequence[Array], parts: Array, usual: ArrayLike = 0
) -> float:
    """The norm of the differences over the norm of the expected values, in the worst part.

    A part counts as no smaller than its `usual` size: scores on an empty picture are all but zero.
    """
    errors = _norms([*map(distances, found, expected)], parts)
    sizes = np.maximum(sizes_of(expected, parts), usual)
    return float((errors / np.where(sizes, sizes, 1)).max())
