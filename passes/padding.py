"""Folds explicit padding into the convolution or pool that reads it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convoy.dialect.composites import reshape
from convoy.dialect.expr import Call, Const
from convoy.dialect.extent import varies
from convoy.dialect.op import has_one_user, producer
from convoy.dialect.ops import Conv, Elementwise, Fusable, Pad, Pool, Reshape
from convoy.dialect.side_tables import note
from convoy.dialect.types import Value, ceil_div, dtype_of, lowest, shape_of
from convoy.dialect.window import MAX_REACH, Window
from convoy.passes.constants import splat
from convoy.passes.driver import pattern
from convoy.passes.reshaping import reshape_groups
from convoy.passes.weights import logical_weight, with_weight


def fill_of(op: Pad) -> float | None:
    """The number that the op pads with, if it is a known one."""
    if op.mode != "constant":
        return None
    if op.value is None:
        return 0
    scalar = splat(op.value)
    return None if scalar is None else Const.of(scalar).value


def _plus(pads: Sequence[int], more: Sequence[int]) -> tuple[int, ...]:
    return tuple(a + b for a, b in zip(pads or [0] * len(more), more, strict=True))


@pattern(Pad)
def drop_empty_pad(op: Pad) -> Value | None:
    return None if any(op.pads) else op.input


@pattern(Reshape)
def pad_after_reshape(op: Reshape) -> Value | None:
    """Let a pad pass the unit axis that makes a 1-D convolution 2-D."""
    pad = producer(op.input, Pad)
    if not pad or not has_one_user(op.input) or not all(shape_of(pad.input)):
        return None
    groups = reshape_groups(shape_of(op.input), op.shape)
    if any(len(group.old) != 1 or len(group.new) != 1 for group in groups):
        return None
    pairs = [(0, 0)] * len(op.shape)
    for (old,), (new,) in groups:
        pairs[new] = pad.pairs[old]
    inner = [extent - sum(pair) for extent, pair in zip(op.shape, pairs, strict=True)]
    pads = tuple(pair[side] for side in (0, 1) for pair in pairs)
    return pad.with_(input=reshape(pad.input, inner), pads=pads).build()


@pattern(Conv)
def fold_pad_into_conv(op: Conv) -> Value | None:
    pad = producer(op.input, Pad)
    if not pad or fill_of(pad) != op.zero_point or not all(shape_of(pad.input)):
        return None
    (top, bottom), (left, right) = (pad.pairs[op.layout.position(letter)] for letter in "HW")
    pads = _plus(op.pads, (top, left, bottom, right))
    if top + left + bottom + right != sum(pad.pads) or max(pads) > MAX_REACH:
        return None
    note(op.name, f"folded the padding of {pad.name!r}")
    return op.with_(input=pad.input, pads=pads).build()


def _live_taps(window: Window, extent: int) -> tuple[slice, Window]:
    """The taps that ever see the input, and the window of those alone."""
    last_start = (window.positions(extent) - 1) * window.stride
    first = max(ceil_div(window.before - last_start, window.dilation), 0)
    end = min(ceil_div(window.before + extent, window.dilation), window.size)
    before = window.before - first * window.dilation
    after = window.after - (window.size - end) * window.dilation
    if end <= first or min(before, after) < 0:
        return slice(None), window
    return slice(first, end), Window(end - first, window.stride, window.dilation, before, after)


@pattern(Conv)
def drop_taps_in_padding(op: Conv) -> Value | None:
    """A large dilation on a small image leaves the outer taps nothing but padding to multiply."""
    if not any(op.pads):
        return None
    g = op.geometry
    if varies(g.height, g.width):
        return None
    (rows, down), (columns, across) = _live_taps(g.rows, g.height), _live_taps(g.columns, g.width)
    if (down, across) == (g.rows, g.columns):
        return None
    weight = logical_weight(op)
    if weight is None or not np.isfinite(weight).all():
        return None
    note(op.name, f"shrank to {down.size}x{across.size}: its other taps see only padding")
    pads = down.before, across.before, down.after, across.after
    return with_weight(op, weight[rows, columns]).with_(pads=pads).build()


@pattern(Pool)
def fold_pad_into_pool(op: Pool) -> Value | None:
    pad = producer(op.input, Pad)
    if not pad or not all(shape_of(pad.input)):
        return None
    folded = op.with_(input=pad.input, pads=_plus(op.pads, pad.pads))
    slides = all(w.size > 1 or not any(pair) for w, pair in zip(op.windows, pad.pairs, strict=True))
    if max(folded.pads) > MAX_REACH or not slides:
        return None
    if not (_never_wins(pad, folded) if op.kind == "max" else fill_of(pad) == op.zero_point):
        return None
    if op.kind == "mean":
        folded = folded.with_(counted_pads=_plus(op.counted_pads, pad.pads))
    note(op.name, f"folded the padding of {pad.name!r}")
    return folded.build()


def _never_wins(pad: Pad, pool: Pool) -> bool:
    fill = fill_of(pad)
    if fill == lowest(dtype_of(pool.input)):
        return True
    sees_input = all(w.dilation == 1 and max(w.before, w.after) < w.size for w in pool.windows)
    if pad.mode == "edge":  # A window that sees a copy of the edge then sees the edge too.
        return sees_input
    return fill is not None and sees_input and fill <= _lower_bound(pool.input)


def _lower_bound(value: Value) -> float:
    op = producer(value)
    expr = op.expr if isinstance(op, Elementwise) else None
    match op.epilogue if isinstance(op, Fusable) else expr:
        case Call("relu"):
            return 0
        case Call("clip", (_, Const(low), Const(high))):
            return min(low, high)
    return lowest(dtype_of(value))


PAD_PATTERNS = (drop_empty_pad, pad_after_reshape, fold_pad_into_conv, fold_pad_into_pool)
"""These leave the weights alone, and so keep quantised ones recognisable."""

PATTERNS = (*PAD_PATTERNS, drop_taps_in_padding)
