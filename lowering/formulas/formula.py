"""What a formula is, and what it may ask of the driver that runs it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from convoy.dialect.expr import Arg, Expr, call
from convoy.dialect.types import Array, DType, Shape, Value
from convoy.lowering.emit.control import accumulate
from convoy.lowering.emit.functions import emit_expr
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.memory import Indices, Source, read_padded
from convoy.lowering.emit.value import Val, constant, fma

Coordinates: TypeAlias = Sequence[Index]
Totals: TypeAlias = Sequence[Val]


@dataclass(frozen=True)
class Reduction:
    """A fold over every tap in `extents`, which a driver may split and reorder at will."""

    extents: Shape
    identity: Sequence[tuple[float, DType]]
    step: Callable[[Coordinates, Coordinates, Totals], Totals]
    """Adds one tap to the totals: `step(at, tap, totals)`."""
    merge: Callable[[Totals, Totals], Totals]
    """Combines the totals of two parts."""

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def initial(self, lanes: int = 1) -> list[Val]:
        return [constant(number, dtype, lanes) for number, dtype in self.identity]

    def in_order(self, at: Coordinates) -> Totals:
        """The totals of one element, from a plain loop nest."""

        def fold(tap: Coordinates, totals: Totals) -> Totals:
            if len(tap) == len(self.extents):
                return self.step(at, tap, totals)
            return accumulate(self.extents[len(tap)], totals, lambda i, t: fold((*tap, i), t))

        return fold((), self.initial(max((index.lanes for index in at), default=1)))


@dataclass(frozen=True)
class Formula:
    """It is a `Source`: `formula[coordinates]` emits the computation of that element."""

    shape: Shape
    dtype: DType
    finish: Callable[[Coordinates, Totals], Val]
    """The element, given the reduction's totals; without a reduction there are none."""
    reduction: Reduction | None = None

    @staticmethod
    def pointwise(shape: Shape, dtype: DType, element: Callable[[Coordinates], Val]) -> Formula:
        return Formula(shape, dtype, lambda at, totals: element(at))

    def simplified(self) -> Formula:
        """The same formula, without its reduction if that has no taps."""
        if (reduction := self.reduction) is None or reduction.size:
            return self
        return Formula(self.shape, self.dtype, lambda at, _: self.finish(at, reduction.initial()))

    def __getitem__(self, indices: Indices) -> Val:
        at = [Index.of(each) for each in indices]
        return self.finish(at, self.reduction.in_order(at) if self.reduction else ())


class Operands(ABC):
    """A formula's way to everything outside it."""

    @abstractmethod
    def __getitem__(self, value: Value) -> Source: ...

    @abstractmethod
    def constant(self, array: Array) -> Source:
        """A table of the formula's own. Asking twice stores it twice."""

    @abstractmethod
    def check_index(self, is_out_of_range: Val) -> None:
        """End the run in an error if any lane is true."""

    def apply(self, expr: Expr, arguments: Sequence[Val]) -> Val:
        return emit_expr(expr, arguments)

    def call(self, function: str, *arguments: Val) -> Val:
        return self.apply(call(function, *map(Arg, range(len(arguments)))), arguments)

    def multiply_add(self, a: Val, b: Val, total: Val) -> Val:
        return fma(a, b, total)

    def look_up_byte(self, table: Source, index: Index) -> Val:
        """An element of a table of 256 bytes."""
        return table[index,]

    def padded(self, source: Source, at: Coordinates, fill: Val | float) -> Val:
        """The element, or `fill` where `at` lies outside."""
        for index, extent in zip(at, source.shape, strict=True):
            self.note_regular(index, range(extent))
        outside = fill if isinstance(fill, Val) else constant(fill, source.dtype)
        return read_padded(source, at, outside) if all(source.shape) else outside

    def note_regular(self, index: Index, span: range) -> None:  # noqa: B027
        """A hint: outside `span`, vectors stay whole only if `index` is known at compile time."""
