"""Streams samples through the float model, and works out how each layer should read its input."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from convoy.dialect.errors import ConvoyError
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import F32, Array, Value
from convoy.passes.int8.placement import Placement, bytes_behind
from convoy.passes.int8.rounding import Reading
from convoy.passes.weights import channel_axis, grouped_weight
from convoy.quantizer.statistics import Histogram, Moments, equalizing_factors

Tensors: TypeAlias = Mapping[Value, Array]
Stream: TypeAlias = Callable[[str], Iterator[tuple[str, Tensors]]]
"""Given the name of a stage, it yields each sample's name and its watched tensors."""

_LEAST_RANGE = 1e-20


def watched_tensors(placement: Placement) -> list[Value]:
    inputs = [layer.input for layer in placement.layers]
    origins = (origin for each in inputs for origin in placement.origins(each))
    return list(dict.fromkeys([*inputs, *origins]))


def calibrate(placement: Placement, stream: Stream) -> dict[int, Reading]:
    """The samples stream twice, since a histogram needs to know its ends."""
    groups = [_Group(placement, *each) for each in placement.scale_groups()]
    for sample, tensors in stream("measuring ranges"):
        for group in groups:
            group.measure(sample, tensors)
    histograms = [group.empty_histogram() for group in groups]
    for _, tensors in stream("choosing scales"):
        for group, histogram in zip(groups, histograms, strict=True):
            for array in group.rounded_arrays(tensors):
                histogram.add(array)
    pairs = zip(groups, histograms, strict=True)
    return dict(sorted(each for group, histogram in pairs for each in group.readings(histogram)))


class _Group:
    """Layers that read with one scale."""

    def __init__(self, placement: Placement, numbers: Sequence[int], origins: Sequence[Value]):
        self._numbers, self._origins = numbers, origins
        self._layers = [placement.layers[number] for number in numbers]
        self._first = self._layers[0]
        self._may_equalize = placement.is_sole_reader(self._first)
        self._exact = bytes_behind(origins[0]) if len(origins) == 1 else None
        self._seen = [Moments() for _ in numbers]
        self._ends = np.zeros(2)
        self._factors: Array | None = None

    def measure(self, sample: str, tensors: Tensors) -> None:
        for array in (tensors[each] for each in self._origins if tensors[each].size):
            self._ends = np.array(
                [array.min(initial=self._ends[0]), array.max(initial=self._ends[1])]
            )
        if not np.isfinite(self._ends).all():
            raise self._refusal(f"is not finite for {sample}")
        for layer, seen in zip(self._layers, self._seen, strict=True):
            seen.add(_by_channel(layer, tensors))

    def empty_histogram(self) -> Histogram:
        seen, (low, high) = self._seen[0], self._ends
        if high - low < _LEAST_RANGE or all(each.is_constant for each in self._seen):
            raise self._refusal("is constant throughout the samples, so they give it no scale")
        if self._may_equalize and not self._exact:
            weight = grouped_weight(self._first)
            assert weight is not None
            self._factors = equalizing_factors(weight, seen)
        if self._factors is None:
            return Histogram(low, high)
        return Histogram((seen.low * self._factors).min(), (seen.high * self._factors).max())

    def rounded_arrays(self, tensors: Tensors) -> list[Array]:
        if self._factors is None:
            return [tensors[each] for each in self._origins]
        return [_by_channel(self._first, tensors) * self._factors[:, None].astype(F32)]

    def readings(self, histogram: Histogram) -> Iterator[tuple[int, Reading]]:
        pixels = min(each.count for each in self._seen)
        quantization = self._exact[1] if self._exact else histogram.best_quantization(pixels)
        for number, seen in zip(self._numbers, self._seen, strict=True):
            factors = np.ones(len(seen.mean)) if self._factors is None else self._factors
            yield number, Reading(quantization, factors, seen.mean, seen.variance)

    def _refusal(self, cause: str) -> ConvoyError:
        return ConvoyError(
            f"calibration: the input of layer {self._first.name!r} {cause}; use data that the "
            'model really meets, or give that layer the setting precision = "f32"'
        )


def _by_channel(layer: Linear, tensors: Tensors) -> Array:
    array, axis = tensors[layer.input], channel_axis(layer)
    return array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
