"""What a graph keeps outside its IR. MLIR never frees an attribute, so large weights live here."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from convoy.dialect.budget import Budget
from convoy.dialect.types import Array, Value


class Note(NamedTuple):
    """Something that a pass did to a layer, or declined to do, and why."""

    layer: str
    text: str


@dataclass
class SideTables:
    weights: dict[str, Array] = field(default_factory=dict)
    notes: dict[Note, None] = field(default_factory=dict)
    reports: list[object] = field(default_factory=list)
    """What passes found out about the model as a whole, for the user."""
    budget: Budget = field(default_factory=Budget)
    shared_values: dict[object, Value] = field(default_factory=dict)
    """While a model is imported: what holds each size, and other values that are built once."""
    sums: dict[object, int] = field(default_factory=dict)
    """Likewise: the size that stands for each sum of very many."""
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def add_weight(self, array: Array, hint: str) -> str:
        """Store an array under a new name. Entries never change, so ops can share them."""
        name = hint or "weight"
        while name in self.weights or name == "__metadata__":  # safetensors reserves that one.
            name = f"{hint or 'weight'}.{next(self._numbers)}"
        self.weights[name] = array
        return name


ACTIVE: ContextVar[SideTables] = ContextVar("side tables of the graph in use")


def note(layer: str, text: str) -> None:
    """Leave a remark for `convoy explain`."""
    ACTIVE.get().notes[Note(layer, text)] = None


def spend(nbytes: int, what: str) -> None:
    """Draw on the budget of the graph in use, before making a constant that its model lacks."""
    ACTIVE.get().budget.spend(nbytes, what)
