"""Running statistics of tensors, and the ranges and the equalisation that follow from them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convoy.dialect.primitives import QUANTIZE_WIDE, QUANTIZERS
from convoy.dialect.types import F32, F64, I16, U8, Array
from convoy.passes.int8.quantized import Quantization
from convoy.passes.int8.rounding import LARGEST_WEIGHT

_STEPS = 255
_BINS = 2048
_SHRINKS = 2 ** -np.linspace(0, 6, 97)
# A channel that was seen at this many pixels, or at fewer, may well reach twice as far on the next
# picture. The doubt falls with the root of their number.
_FEW_PIXELS = 2000
_BOUND_HITS = 8  # An end that is reached so often is a bound, such as ReLU6's, and needs no room.
_WIDE_ROOM = 1.5  # Wide integers have steps to spare, so they should hardly ever clip.
# At a strength of 1 every channel would fill the range, and any new picture would be clipped.
_STRENGTHS = (0.25, 0.5, 0.75)
_WIDEST_RATIO = 32
_WORTHWHILE = 0.5  # Of the error. Equalising risks clipping, and may cost a multiply.


def _doubt(pixels: int) -> float:
    return min(math.sqrt(_FEW_PIXELS / pixels), 1)


class Moments:
    """Of each channel. Arrays come as `[before, channels, after]`."""

    def __init__(self) -> None:
        self.count = 0
        self.low: Array = np.full(1, np.inf)
        self.high: Array = np.full(1, -np.inf)
        self._sum: Array = np.zeros(1, F64)
        self._squares: Array = np.zeros(1, F64)
        self._has_pixels = False

    def add(self, array: Array) -> None:
        pixels = array.shape[0] * array.shape[2]
        self.count, self._has_pixels = self.count + pixels, pixels > 1
        self.low = np.minimum(self.low, array.min((0, 2)))
        self.high = np.maximum(self.high, array.max((0, 2)))
        self._sum = self._sum + np.einsum("bca->c", array, dtype=F64)
        self._squares = self._squares + np.einsum("bca,bca->c", array, array, dtype=F64)

    @property
    def mean(self) -> Array:
        return self._sum / self.count

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self._squares / self.count - self.mean**2, 0))

    @property
    def is_constant(self) -> bool:
        """A blank picture is too, though normalising it gives each channel another value."""
        return self._has_pixels and bool((self.low == self.high).all())


class Histogram:
    """Of all the tensors that share a scale, whose ends are known."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = min(float(low), 0), max(float(high), 0)
        self._width = (self._high - self._low) / (_BINS - 1)
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, array: Array) -> None:
        places = array.ravel() * (1 / self._width) + (0.5 - self._low / self._width)
        self._counts += np.bincount(places.astype(np.intp), minlength=_BINS)[:_BINS]

    def best_quantization(self, pixels: int) -> Quantization:
        """The range with the least squared error: a narrower one clips more and rounds finer.

        It then gets room for what the samples have not shown. That is most in the deep layers,
        where clipping would take away just the peaks that stand for an object.
        """
        low, high = self._low, self._high
        for _ in range(2):
            high = min(self._high * _SHRINKS, key=lambda end: self._error(low, end))
            low = min(self._low * _SHRINKS, key=lambda end: self._error(end, high))
        low *= 1 + _doubt(pixels) * (self._counts[0] < _BOUND_HITS)
        high *= 1 + _doubt(pixels) * (self._counts[-1] < _BOUND_HITS)
        scale = F32.type((high - low) / _STEPS)
        return Quantization(U8, scale, round(-low / float(scale)))

    def wide_quantization(self, pixels: int) -> Quantization:
        room = _WIDE_ROOM * (1 + _doubt(pixels))
        ends = (-self._low, self._counts[0]), (self._high, self._counts[-1])
        reach = max(end * (room if hits < _BOUND_HITS else 1) for end, hits in ends)
        return Quantization(I16, F32.type(reach / QUANTIZERS[QUANTIZE_WIDE].high), 0)

    def _error(self, low: float, high: float) -> float:
        centres = self._low + self._width * np.arange(_BINS)
        clipped = np.square(centres - centres.clip(low, high))
        # Zero is exact in any range, and after a ReLU it is most of the tensor.
        rounded = np.minimum(np.square(centres), np.square((high - low) / _STEPS) / 12)
        return float(self._counts @ (clipped + rounded))


def equalizing_factors(weights: Sequence[Array], seen: Moments) -> Array | None:
    """What to multiply each channel by, and to divide its readers' weights by, if that pays.

    Narrow channels then get more of the input's steps, and the others fewer of the weights'. That
    is a trade, except in a depthwise layer, whose weights have a scale for each channel anyway.
    """
    energy = sum(np.square(each, dtype=F64).sum((0, 3)).ravel() for each in weights)
    peaks = [(len(each), np.abs(each).max(0)) for each in weights]
    reach = np.maximum(seen.high, -seen.low)
    # A channel that looks narrow may only not have been woken yet.
    widest = min(1 / _doubt(seen.count), _WIDEST_RATIO)
    ratios = reach.max() / np.maximum(reach, reach.max() / widest)

    def error(factors: Array) -> float:
        span = (seen.high * factors).max(initial=0) - (seen.low * factors).min(initial=0)
        total = (span / _STEPS) ** 2 * (energy / factors**2).sum()
        for taps, peak in peaks:
            steps = (peak / factors.reshape(*peak.shape[:2], 1)).max(1) / LARGEST_WEIGHT
            power = (seen.variance * factors**2).reshape(len(peak), -1).sum(1)
            total += taps * np.square(steps).sum(1) @ power
        return float(total)

    best: Array = min((ratios**strength for strength in _STRENGTHS), key=error)
    return best if error(best) < error(np.ones_like(best)) * _WORTHWHILE else None
