"""Between the axes that a tensor has in memory and its logical ones."""

from __future__ import annotations

import math
from collections.abc import Mapping

from convoy.dialect.layout import Layout
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.memory import Indices, Source, in_layout
from convoy.lowering.emit.value import Val
from convoy.lowering.formulas.formula import Coordinates


class Logical:
    """A source in some layout, read by logical coordinates in the order `letters`.

    Without `extents`, the padding of its blocks counts as part of it.
    """

    def __init__(
        self, stored: Source, layout: Layout, letters: str, extents: Mapping[str, int] | None = None
    ) -> None:
        self.stored, self.layout, self.letters = stored, layout, letters
        sizes = extents or layout.extents(stored.shape)
        self.shape = tuple(sizes[letter] for letter in letters)
        self.dtype = stored.dtype

    def __getitem__(self, indices: Indices) -> Val:
        return self.stored[self.in_memory(indices)]

    def in_memory(self, indices: Indices) -> list[Index]:
        return in_layout(self.layout, self.letters, [Index.of(each) for each in indices])

    @property
    def hides_padding(self) -> bool:
        return math.prod(self.shape) < math.prod(self.stored.shape)


def from_layout(layout: Layout, letters: str, at: Coordinates) -> list[Index]:
    """The inverse of `in_layout`."""

    def logical(letter: str) -> Index:
        whole, block = at[layout.position(letter)], layout.block_position(letter)
        return whole if block is None else whole * layout.block(letter) + at[block]

    return [logical(letter) for letter in letters]
