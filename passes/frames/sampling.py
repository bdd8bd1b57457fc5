"""Colour conversion and bilinear resizing in OpenCV's fixed-point arithmetic, to the bit.

Only the pixels that the resize reads are converted.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convoy.dialect.composites import along, slice_axis
from convoy.dialect.ops import Gather, constant, elementwise
from convoy.dialect.types import F32, I32, Array, Value
from convoy.passes.frames.geometry import Span
from convoy.passes.frames.options import FORMATS, Frame

_ONE = 1 << 11  # The sum of a pixel's two weights.
_LUMA = "add(mul(max(sub(to_i32(x0), 16), 0), 1220542), 524288)"
_CHROMA = "add(mul(sub(to_i32(x1), 128), x3), mul(sub(to_i32(x2), 128), x4))"
_FROM_YUV = f"to_u8(clip(shr(add({_LUMA}, {_CHROMA}), 20), 0, 255))"
_SHARES_OF_U_AND_V = {"r": (0, 1673527), "g": (-409993, -852492), "b": (2116026, 0)}
_WEIGHTED_RGB = "add(add(mul(to_i32(x0), 9798), mul(to_i32(x1), 19235)), mul(to_i32(x2), 3735))"
_TO_GREY = f"to_u8(shr(add({_WEIGHTED_RGB}, 16384), 15))"
_ACROSS = "to_i16(shr(add(mul(to_i32(x0), x1), mul(to_i32(x2), x3)), 4))"
_DOWN = "to_u8(shr(add(add(shr(mul(to_i32(x0), x1), 16), shr(mul(to_i32(x2), x3), 16)), 2), 2))"


class _Taps(NamedTuple):
    """For each visible pixel along an axis: its two sources, and their weights."""

    places: Array
    weights: Array

    @staticmethod
    def of(span: Span) -> _Taps:
        where = ((np.array(span.visible) + 0.5) / (span.scaled / span.source) - 0.5).astype(F32)
        first = np.floor(where)
        weights = np.rint(np.stack([1 - (where - first), where - first]) * _ONE).astype(I32)
        places = np.stack([first, first + weights[1].any()]).clip(0, span.source - 1)
        return _Taps(places.astype(I32), weights)

    def blend(self, formula: str, axis: int, read: Callable[[Array], Value]) -> Value:
        first, second = map(read, self.places)
        near, far = (along(constant(each), axis, 4) for each in self.weights)
        return elementwise(formula, first, near, second, far)


def resized(data: Value, frame: Frame, x: Span, y: Span, channels: str) -> Value:
    """From `[images, rows, bytes]` to the visible pixels, as NHWC bytes.

    `channels` is "rgb", "bgr", or "y" for grey. A grey frame always gives one channel.
    """
    across, down = _Taps.of(x), _Taps.of(y)
    # Irregular rows are copied, so they leave out what a crop hides. Pairs of pixels stay whole.
    size, first = FORMATS[frame.format].pixel_bytes, int(across.places.min()) & ~1
    end = min((int(across.places.max()) | 1) + 1, frame.width)
    data = slice_axis(data, 2, first * size, (end - first) * size)
    across = across._replace(places=across.places - first)

    def row(places: Array) -> Value:
        return across.blend(_ACROSS, 2, _pixels_of(data, frame, places, channels))

    if across.weights[1].any() or down.weights[1].any():
        return down.blend(_DOWN, 1, row)
    return _pixels_of(data, frame, down.places[0], channels)(across.places[0])


def _take(source: Value, places: Array, axis: int) -> Value:
    return Gather(source, constant(places.astype(I32)), axis).build()


def _pixels_of(data: Value, frame: Frame, rows: Array, channels: str) -> Callable[[Array], Value]:
    """A function that gives the pixels at some columns of these rows."""
    packing, lines = FORMATS[frame.format], _take(data, rows, 1)
    chroma_lines = _take(data, frame.height + rows // 2, 1) if packing.has_chroma_plane else lines

    def pixels(columns: Array) -> Value:
        starts = columns[:, None] * packing.pixel_bytes
        if packing.colours and channels == "y":
            rgb = (_take(lines, starts + packing.colours.index(each), 2) for each in "rgb")
            return elementwise(_TO_GREY, *rgb)
        if packing.colours:
            return _take(lines, starts + np.array([*map(packing.colours.index, channels)]), 2)
        luma = _take(lines, starts, 2)
        if not packing.chroma or channels == "y":
            return luma
        pairs = (columns[:, None] & ~1) * packing.pixel_bytes
        u, v = (_take(chroma_lines, pairs + place, 2) for place in packing.chroma)
        shares = np.array([_SHARES_OF_U_AND_V[each] for each in channels], I32)
        return elementwise(_FROM_YUV, luma, u, v, *map(constant, shares.T))

    return pixels
