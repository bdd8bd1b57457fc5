"""What every algorithm provides. An instance is one setting of its knobs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from convoy.dialect.schedule import Schedule
from convoy.lowering.gpu.products.layer import Layer
from convoy.lowering.gpu.products.workload import Packing, Workload

Choices = Mapping[str, Sequence[int] | Sequence[str]]


@dataclass(frozen=True)
class Algorithm:
    NAME: ClassVar[str]
    CHOICES: ClassVar[Choices]
    """The values that each knob may have."""

    @classmethod
    def refusal(cls, workload: Workload) -> str | None:
        """Why no setting can compute the workload, if that is so."""
        return None

    @classmethod
    def is_default_for(cls, workload: Workload) -> bool:
        """Whether it is worth choosing unasked."""
        return True

    @classmethod
    def packing(cls, workload: Workload) -> Packing | None:
        """How it wants to find its input, unless any way will do."""
        return workload.packing(workload.word_dtypes[0])

    @classmethod
    def reads_halves(cls, workload: Workload) -> bool:
        """Whether its input is best stored as float16."""
        return False

    @classmethod
    def proposals(cls, workload: Workload) -> Iterator[Self]:
        """Settings worth a look. They may have a `fault`."""
        raise NotImplementedError

    def fault(self, workload: Workload) -> str | None:
        """Why this setting does not work, if it does not."""
        return None

    def cycles(self, workload: Workload) -> float:
        """An estimate, to rank the settings of one algorithm."""
        raise NotImplementedError

    def emit(self, layer: Layer) -> None:
        raise NotImplementedError

    @property
    def schedule(self) -> Schedule:
        return Schedule({knob: getattr(self, knob) for knob in self.CHOICES}, algorithm=self.NAME)


def powers_of_two(least: int, most: int) -> tuple[int, ...]:
    return tuple(2**n for n in range(least.bit_length() - 1, most.bit_length()))


def fitting(sizes: Sequence[int], extent: int) -> Sequence[int]:
    """Of ascending tile sizes, those up to the first that covers the extent."""
    return sizes[: 1 + sum(size < extent for size in sizes)]
