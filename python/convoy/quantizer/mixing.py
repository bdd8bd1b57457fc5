"""Finds the layers to leave in float, so that the outputs stay within the limit."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from convoy.common.progress import counted
from convoy.dialect.extent import typical
from convoy.dialect.graph import Graph
from convoy.dialect.ops import ConvTranspose
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import Array, type_of
from convoy.passes.int8.insertion import insert_integers, switch_name
from convoy.passes.int8.placement import Placement, is_pinned
from convoy.passes.int8.rounding import IntegerLayer
from convoy.passes.weights import channel_axis
from convoy.quantizer.judging import judged_tensors, parts_of, relative_error, sizes_of
from convoy.quantizer.samples import Samples
from convoy.quantizer.trials import Trial, expose

_TELLING_SAMPLES = 3
_OVERHEAD = 0.1  # Of an average layer: even a tiny one in float needs its tensors converted.


class Mixer:
    """Compiles mixtures of integer and float layers, and judges them on the held-out samples."""

    def __init__(
        self,
        graph: Graph,
        placement: Placement,
        layers: Mapping[int, IntegerLayer],
        samples: Samples,
        expected: Sequence[Sequence[Array]],
    ) -> None:
        self._graph, self._placement, self._layers = graph, placement, layers
        self._feeds = list(samples.feeds(samples.judged, "judging"))
        self._expected = expected
        self._parts = {name: parts_of(value) for name, value in judged_tensors(graph.main)}
        self._sizes = {
            name: sizes_of([each[number] for each in expected], parts)
            for number, (name, parts) in enumerate(self._parts.items())
        }

    @property
    def least_sizes(self) -> dict[str, float]:
        """One for each output, since other passes may cut it into other parts."""
        return {name: float(min(e[e > 0], default=0)) for name, e in self._sizes.items()}

    def settle(self, max_error: float) -> tuple[dict[int, float], dict[str, float]]:
        """The layers to leave in float, each with the error that it causes alone, and the errors
        of the outputs that result."""
        everything = range(len(self._feeds))
        results = self._run(self._trial(self._layers), everything)
        free = [n for n in self._layers if not is_pinned(self._placement.layers[n])]
        if self._worst(results) <= max_error or not free:
            return {}, self._errors(results)

        switched = self._trial(self._layers, switched=True)

        def error_with(integer: Collection[int], samples: Sequence[int]) -> float:
            switches = {switch_name(n): np.array(n in integer) for n in self._layers}
            return self._worst(self._run(switched, samples, switches))

        telling = sorted(everything, key=lambda at: -self._worst({at: results[at]}))
        harm = {
            number: error_with({number}, telling[:_TELLING_SAMPLES])
            for number in counted(free, "trying each layer alone")
        }
        # Squared errors add up, so the first to go are those that bring most for their work.
        work = {number: _products(self._placement.layers[number]) for number in free}
        overhead = _OVERHEAD * sum(work.values()) / len(work)
        order = sorted(free, key=lambda n: -(harm[n] ** 2) / (work[n] + overhead))

        def is_enough(count: int) -> bool:
            return error_with(self._layers.keys() - order[:count], everything) <= max_error

        count = bisect.bisect_left(range(len(order)), True, lo=1, key=is_enough)
        while (
            True
        ):  # Fused kernels round a little differently, so the real model has the last word.
            results = self._run(self._trial(self._layers.keys() - order[:count]), everything)
            if self._worst(results) <= max_error or count == len(order):
                return {number: harm[number] for number in order[:count]}, self._errors(results)
            count = min(count + 1 + count // 4, len(order))

    def _trial(self, integer: Collection[int], *, switched: bool = False) -> Trial:
        with self._graph.clone() as copy:
            placement = self._placement.again(copy.main)
            judged = [each.value for each in judged_tensors(copy.main)]
            layers = {number: self._layers[number] for number in sorted(integer)}
            expose(copy, judged)
            insert_integers(copy, placement, layers, switched=switched)
        return Trial(copy)

    def _run(
        self, trial: Trial, samples: Sequence[int], switches: Mapping[str, Array] | None = None
    ) -> dict[int, list[Array]]:
        return {at: trial.run({**self._feeds[at], **(switches or {})}) for at in samples}

    def _errors(self, results: Mapping[int, Sequence[Array]]) -> dict[str, float]:
        return {
            name: relative_error(
                [each[number] for each in results.values()],
                [self._expected[at][number] for at in results],
                parts,
                self._sizes[name],
            )
            for number, (name, parts) in enumerate(self._parts.items())
        }

    def _worst(self, results: Mapping[int, Sequence[Array]]) -> float:
        return max(self._errors(results).values(), default=0)


def _products(layer: Linear) -> int:
    weight, axis = type_of(layer.weight), channel_axis(layer)
    pixels = type_of(layer.input if isinstance(layer, ConvTranspose) else layer.result)
    return weight.size * typical(pixels.size) // pixels.shape[axis]
