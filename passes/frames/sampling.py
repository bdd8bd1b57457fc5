"""Colour conversion and bilinear resizing in OpenCV's fixed-point arithmetic, to the bit.

Only the pixels that the resize reads are converted.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from convoy.dialect.composites import along, reshape, slice_axis
from convoy.dialect.ops import constant, elementwise
from convoy.dialect.types import F32, I32, Array, Value, shape_of
from convoy.passes.frames.geometry import Span
from convoy.passes.frames.options import FORMATS, Frame
from convoy.passes.slicing import take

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

    def blend(self, formula: str, axis: int, first: Value, second: Value) -> Value:
        near, far = (along(constant(each), axis, 4) for each in self.weights)
        return elementwise(formula, first, near, second, far)


class _Plane(NamedTuple):
    """NHWC bytes, each of which serves a block of pixels of this height and width."""

    data: Value
    height: int = 1
    width: int = 1

    def sampled(self, rows: Array, taps: Array) -> list[Value]:
        """Its elements in these rows, for each list of columns in `taps`."""
        rows, taps = rows // self.height, taps // self.width
        if not np.diff(taps, 2).any():  # Evenly spaced columns are a view.
            return [take(take(self.data, columns, 2), rows, 1) for columns in taps]
        # Uneven rows are a copy, so it leaves out what a crop hides.
        first, last = int(taps.min()), int(taps.max())
        lines = take(slice_axis(self.data, 2, first, last + 1 - first), rows, 1)
        return [take(lines, columns - first, 2) for columns in taps]


def resized(data: Value, frame: Frame, x: Span, y: Span, channels: str) -> Value:
    """From `[images, rows, bytes]` to the visible pixels, as NHWC bytes.

    `channels` is "rgb", "bgr", or "y" for grey. A grey frame always gives one channel.
    """
    across, down = _Taps.of(x), _Taps.of(y)
    planes, convert = _planes(data, frame, channels)

    def pixels(rows: Array, taps: Array) -> list[Value]:
        samples = (plane.sampled(rows, taps) for plane in planes)
        return [convert(*each) for each in zip(*samples, strict=True)]

    if not (across.weights[1].any() or down.weights[1].any()):
        return pixels(down.places[0], across.places[:1])[0]
    upper, lower = (across.blend(_ACROSS, 2, *pixels(rows, across.places)) for rows in down.places)
    return down.blend(_DOWN, 1, upper, lower)


def _planes(data: Value, frame: Frame, channels: str) -> tuple[list[_Plane], Callable[..., Value]]:
    """Views of the frame, and the function that makes pixels of their elements."""
    packing, images = FORMATS[frame.format], shape_of(data)[0]
    data = slice_axis(data, 2, 0, frame.width * packing.pixel_bytes)

    def plane(places: Sequence[int], top: int = 0, height: int = 1, width: int = 1) -> _Plane:
        rows = slice_axis(data, 1, top, frame.height // height)
        shape = images, frame.height // height, frame.width // width, width * packing.pixel_bytes
        return _Plane(take(reshape(rows, shape), np.array(places), 3), height, width)

    if packing.colours and channels == "y":
        rgb = [plane([packing.colours.index(each)]) for each in "rgb"]
        return rgb, functools.partial(elementwise, _TO_GREY)
    if packing.colours:
        return [plane([packing.colours.index(each) for each in channels])], lambda pixels: pixels
    if not packing.chroma or channels == "y":
        return [plane([0])], lambda luma: luma
    top, height = (frame.height, 2) if packing.has_chroma_plane else (0, 1)
    chroma = (plane([place], top, height, width=2) for place in packing.chroma)
    shares = [*map(constant, np.array([_SHARES_OF_U_AND_V[each] for each in channels], I32).T)]
    return [plane([0]), *chroma], lambda *yuv: elementwise(_FROM_YUV, *yuv, *shares)
