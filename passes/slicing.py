"""Canonical forms of slices, concatenations and gathers at constant indices."""

from __future__ import annotations

import numpy as np

from convoy.dialect.composites import reshape, slice_axis
from convoy.dialect.op import has_one_user, producer, users
from convoy.dialect.ops import Concat, Gather, Reshape, Slice, constant, constant_value
from convoy.dialect.types import I32, I64, Array, Value, shape_of, with_extent
from convoy.passes.driver import pattern
from convoy.passes.reshaping import Group, reshape_groups


def constant_indices(op: Gather) -> Array | None:
    """A gather's indices, flat and non-negative, if they are constant and in range."""
    indices, extent = constant_value(op.indices), shape_of(op.input)[op.axis]
    if indices is None or not indices.size:
        return None
    inside = indices.min() >= -extent and indices.max() < extent
    return np.ravel(indices.astype(I64) % extent) if inside else None


def take(source: Value, indices: Array, axis: int) -> Value:
    narrow = indices.astype(I32) if indices.max() <= np.iinfo(I32).max else indices
    return Gather(source, constant(narrow), axis).build()


def _is_whole(op: Slice, but_for: int | None = None) -> bool:
    return all(
        axis == but_for or (op.shape[axis] == extent and (op.steps[axis] == 1 or extent == 1))
        for axis, extent in enumerate(shape_of(op.input))
    )


@pattern(Slice)
def merge_slices(op: Slice) -> Value | None:
    if _is_whole(op):
        return op.input
    if not (inner := producer(op.input, Slice)):
        return None
    starts = (a + b * step for a, b, step in zip(inner.starts, op.starts, inner.steps, strict=True))
    steps = (
        1 if n == 1 else a * b for a, b, n in zip(inner.steps, op.steps, op.shape, strict=True)
    )
    return None if 0 in op.shape else Slice(inner.input, (*starts,), (*steps,), op.shape).build()


@pattern(Slice)
def slice_one_part(op: Slice) -> Value | None:
    """A slice that lies within one input of a concatenation reads that input."""
    if not (concat := producer(op.input, Concat)) or 0 in op.shape:
        return None
    axis = concat.dim
    first = op.starts[axis]
    for part in concat.inputs:
        extent = shape_of(part)[axis]
        if 0 <= first < extent and 0 <= first + (op.shape[axis] - 1) * op.steps[axis] < extent:
            return op.with_(input=part, starts=with_extent(op.starts, axis, first)).build()
        first -= extent
    return None


def _layer_of(part: Value, axis: int, start: int, count: int) -> Value | None:
    """The input that is exactly this range of a concatenation, which may have been reshaped."""
    view = producer(part, Reshape)
    inner = producer(view.input if view else part, Concat)
    if not inner or Group([inner.dim], [axis]) not in reshape_groups(
        shape_of(inner.result), shape_of(part)
    ):
        return None
    for each in inner.inputs:
        if (start, count) == (0, shape_of(each)[inner.dim]):
            return each
        start -= shape_of(each)[inner.dim]
    return None


@pattern(Slice)
def regroup_concats(op: Slice) -> Value | None:
    """A detector joins boxes and scores for each level, joins the levels, and splits again."""
    outer, source = producer(op.input, Concat), shape_of(op.input)
    cut = [axis for axis, extent in enumerate(source) if op.shape[axis] != extent]
    if not outer or len(cut) != 1 or cut == [outer.dim] or set(op.steps) != {1}:
        return None
    axis = cut[0]
    layers = [_layer_of(part, axis, op.starts[axis], op.shape[axis]) for part in outer.inputs]
    if any(each is None for each in layers):
        return None
    if not all(isinstance(user, Slice) for user in users(op.input)):
        return None
    parts = (
        reshape(layer, with_extent(shape_of(part), axis, op.shape[axis]))
        for layer, part in zip(layers, outer.inputs, strict=True)
    )
    return Concat(tuple(parts), outer.dim).build()


@pattern(Slice)
def slice_indices(op: Slice) -> Value | None:
    """A gather that is only read in slices becomes one smaller gather for each."""
    gather = producer(op.input, Gather)
    if not gather or len(shape_of(gather.indices)) != 1 or 0 in op.shape:
        return None
    axis, indices = gather.axis, constant_indices(gather)
    if indices is None or not all(
        isinstance(user, Slice) and _is_whole(user, but_for=axis) for user in users(op.input)
    ):
        return None
    return take(gather.input, indices[op.starts[axis] :: op.steps[axis]][: op.shape[axis]], axis)


@pattern(Gather)
def simplify_gather(op: Gather) -> Value | None:
    if (indices := constant_indices(op)) is None:
        return None
    steps = set(np.diff(indices).tolist()) or {1}
    if len(steps) == 1 and steps != {0}:
        part = slice_axis(op.input, op.axis, int(indices[0]), len(indices), steps.pop())
        return reshape(part, shape_of(op.result))
    inner = producer(op.input, Gather)
    if inner and inner.axis == op.axis and len(shape_of(inner.indices)) == 1:
        earlier = constant_indices(inner)
        if earlier is not None:
            return reshape(take(inner.input, earlier[indices], op.axis), shape_of(op.result))
    return None


@pattern(Concat)
def flatten_concat(op: Concat) -> Value | None:
    parts: list[Value] = []
    for part in op.inputs:
        inner = producer(part, Concat)
        if inner and inner.dim == op.dim and has_one_user(part) and op.inputs.count(part) == 1:
            parts += inner.inputs
        elif shape_of(part)[op.dim]:
            parts.append(part)
    if len(parts) <= 1:
        return (parts or op.inputs)[0]
    return None if tuple(parts) == op.inputs else op.with_(inputs=tuple(parts)).build()


@pattern(Concat)
def share_concat_prefix(op: Concat) -> Value | None:
    """A dense block joins all its layers so far, again and again. Nested, they are never copied."""
    earlier = [
        each
        for each in users(op.inputs[0])
        if isinstance(each, Concat)
        and each.dim == op.dim
        and 1 < len(each.inputs) < len(op.inputs)
        and each.inputs == op.inputs[: len(each.inputs)]
        and each.operation.is_before_in_block(op.operation)
    ]
    if not earlier:
        return None
    prefix = max(earlier, key=lambda each: len(each.inputs))
    return op.with_(inputs=(prefix.result, *op.inputs[len(prefix.inputs) :])).build()


def _joined(first: Slice, second: Slice, axis: int) -> Slice | None:
    end = first.starts[axis] + first.shape[axis] * first.steps[axis]
    continuation = (first.input, first.steps, with_extent(first.starts, axis, end))
    if (second.input, second.steps, second.starts) != continuation:
        return None
    return first.with_(shape=with_extent(first.shape, axis, first.shape[axis] + second.shape[axis]))


@pattern(Concat)
def rejoin_slices(op: Concat) -> Value | None:
    """Neighbouring slices of one value, side by side again, are one slice of it."""
    parts: list[Value | Slice] = []
    previous = None
    for part in op.inputs:
        current = producer(part, Slice)
        if previous and current and (joined := _joined(previous, current, op.dim)):
            parts[-1] = previous = joined
        else:
            parts.append(part)
            previous = current
    if len(parts) == len(op.inputs):
        return None
    inputs = tuple(part.build() if isinstance(part, Slice) else part for part in parts)
    return op.with_(inputs=inputs).build()


PATTERNS = (
    merge_slices,
    slice_one_part,
    regroup_concats,
    slice_indices,
    simplify_gather,
    flatten_concat,
    share_concat_prefix,
    rejoin_slices,
)
