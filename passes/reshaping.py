"""Which axes a reshape merges and splits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from convoy.dialect.extent import capacity
from convoy.dialect.types import Shape


class Group(NamedTuple):
    """Axes before and after a reshape that hold the same elements."""

    old: list[int]
    new: list[int]


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent != 1]


def reshape_groups(old: Shape, new: Shape) -> list[Group]:
    """The smallest such groups. Axes of extent 1 are in none."""
    if 0 in old:
        return [Group(long_axes(old), long_axes(new))]
    sources, targets, groups = long_axes(old), long_axes(new), []
    while sources:
        group = Group([sources.pop(0)], [targets.pop(0)])
        while (before := _size(old, group.old)) != (after := _size(new, group.new)):
            if targets and (capacity(before) > capacity(after) or not sources):
                group.new.append(targets.pop(0))
            else:
                group.old.append(sources.pop(0))
        groups.append(group)
    return groups


def _size(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def reshape_broadcast(operand: Shape, old: Shape, new: Shape) -> Shape | None:
    """The shape under which an operand that broadcasts to `old` does the same to `new`."""
    result = [1] * len(new)
    for group in reshape_groups(old, new):
        repeated = {operand[axis] == 1 for axis in group.old}
        if len(repeated) > 1:
            return None
        if repeated == {False}:
            for axis in group.new:
                result[axis] = new[axis]
    return tuple(result)
