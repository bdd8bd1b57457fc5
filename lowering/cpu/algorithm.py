"""What a convolution algorithm is, and the list of those to choose from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from convoy.dialect.errors import ConvoyError, InvalidOp
from convoy.dialect.types import Array
from convoy.lowering.cpu.module import CpuKernel
from convoy.lowering.cpu.stage import Stage
from convoy.lowering.cpu.workload import Workload
from convoy.lowering.target import CpuTarget

Knobs: TypeAlias = Mapping[str, int]


@dataclass(frozen=True)
class Parameters:
    """A layer's constants."""

    weights: Array
    """As `[H, W, I, O]`, where `I` counts the inputs of one group."""
    bias: Array
    zero_point: int

    def bias_for(self, zero: int) -> Array:
        """The bias for integer inputs that are stored so that `zero` stands for 0."""
        if not zero:
            return self.bias
        correction = zero * self.weights.sum((0, 1, 2), dtype="int64")
        return np.asarray(self.bias - correction).astype(self.bias.dtype)


class Algorithm:
    """One way to compute a convolution. An instance stands for one workload on one target."""

    name: ClassVar[str]
    row_knobs: ClassVar[Knobs | None] = None
    """The knobs that make each step one output row, if the algorithm can work that way."""

    def __init__(self, workload: Workload, target: CpuTarget) -> None:
        self.workload = workload
        self.geometry = workload.geometry
        self.target = target

    def applies(self) -> bool:
        raise NotImplementedError

    def knobs(self) -> Mapping[str, Sequence[int]]:
        """For each knob, the values worth trying. A user may set any other positive one."""
        return {}

    def cost(self, knobs: Knobs) -> float:
        """Estimated cycles for one image, with cold weights. Infinite if the knobs cannot work."""
        raise NotImplementedError

    def weight_growth(self, knobs: Knobs) -> float:
        """How many packed weights there are for each original one."""
        return 1.0

    def stage(self, kernel: CpuKernel, parameters: Parameters, knobs: Knobs) -> Stage:
        """Pack the weights into `kernel.constant`, and return the generator."""
        raise NotImplementedError


_REGISTERED: dict[str, type[Algorithm]] = {}


def algorithms() -> dict[str, type[Algorithm]]:
    from convoy.lowering.cpu.algorithms import BUILT_IN  # They import this module.

    return {each.name: each for each in BUILT_IN} | _REGISTERED


def register_algorithm(algorithm: type[Algorithm]) -> type[Algorithm]:
    """Make a class a candidate of the cost model and the tuner. Usable as a decorator."""
    name = getattr(algorithm, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ConvoyError(f"{algorithm.__name__}.name must be a lower-case word, not {name!r}")
    if name in algorithms() and name not in _REGISTERED:
        raise ConvoyError(f"the name {name!r} belongs to a built-in algorithm")
    _REGISTERED[name] = algorithm
    return algorithm


def user_algorithms() -> tuple[type[Algorithm], ...]:
    return tuple(_REGISTERED.values())


@contextmanager
def reporting_faults(names: Iterable[str]) -> Iterator[None]:
    """Turn an exception into a refusal, if one of these algorithms is a user's."""
    try:
        yield
    except ConvoyError:
        raise
    except Exception as error:
        for name in filter(_REGISTERED.__contains__, names):
            cause = f"{type(error).__name__}: {error}"
            raise InvalidOp(
                f"could not use the algorithm {name!r}, which raised {cause}"
            ) from error
        raise
