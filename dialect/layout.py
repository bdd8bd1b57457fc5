"""A memory layout as one value: `NHWC`, `NCHW8c`, `OHWI16o`, `OIHW4o4i`."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.types import Array, Shape, ceil_div

MAX_BLOCK = 1024


class Axis(NamedTuple):
    """One axis in memory: a whole logical axis, its count of blocks, or (with `block`) a block."""

    letter: str
    block: int | None = None


@dataclass(frozen=True)
class Layout:
    """The axes of a tensor in memory order.

    A capital names a logical axis. `8c` splits `C` into blocks of 8: `C` then counts the blocks,
    and the last block is padded if 8 does not divide the extent.
    """

    axes: tuple[Axis, ...]

    @staticmethod
    @functools.cache
    def parse(text: str) -> Layout:
        require(
            re.fullmatch(r"([A-Z]|[1-9][0-9]{0,3}[a-z])+", text),
            f"{text!r} is not a layout; write one like NHWC, NCHW8c or OHWI16o",
        )
        axes = tuple(
            Axis(letter.upper(), int(block) if block else None)
            for block, letter in re.findall(r"([0-9]*)([A-Za-z])", text)
        )
        whole = [axis.letter for axis in axes if axis.block is None]
        blocked = [axis.letter for axis in axes if axis.block]
        require(len(set(whole)) == len(whole), f"layout {text} names an axis twice")
        require(len(set(blocked)) == len(blocked), f"layout {text} blocks an axis twice")
        require(set(blocked) <= set(whole), f"layout {text} blocks an axis that it lacks")
        require(
            all((axis.block or 1) <= MAX_BLOCK for axis in axes),
            f"layout {text} has a block over the limit of {MAX_BLOCK}",
        )
        return Layout(axes)

    def __str__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        return "".join(
            f"{block}{letter.lower()}" if block else letter for letter, block in self.axes
        )

    @property
    def rank(self) -> int:
        return len(self.axes)

    @functools.cached_property
    def letters(self) -> str:
        """The logical axes, in memory order."""
        return "".join(axis.letter for axis in self.axes if axis.block is None)

    @property
    def is_blocked(self) -> bool:
        return self.rank > len(self.letters)

    def block(self, letter: str) -> int:
        return self._blocks.get(letter, 1)

    @functools.cached_property
    def _blocks(self) -> dict[str, int]:
        return {letter: block for letter, block in self.axes if block}

    def position(self, letter: str) -> int:
        """Where the logical axis, or its count of blocks, lies."""
        return self.axes.index((letter, None))

    def block_position(self, letter: str) -> int | None:
        blocks = (at for at, axis in enumerate(self.axes) if axis.letter == letter and axis.block)
        return next(blocks, None)

    def shape(self, extents: Mapping[str, int]) -> Shape:
        """The shape in memory of a tensor with these logical extents."""
        return tuple(
            block or ceil_div(extents[letter], self.block(letter)) for letter, block in self.axes
        )

    def extents(self, shape: Shape) -> dict[str, int]:
        """The logical extents of a shape in memory, padding included."""
        require(
            len(shape) == self.rank
            and all(
                axis.block in (None, size) for axis, size in zip(self.axes, shape, strict=True)
            ),
            f"shape {shape} is not in layout {self}",
        )
        return {
            letter: shape[self.position(letter)] * self.block(letter) for letter in self.letters
        }

    def digits(self, letters: str) -> list[int]:
        """The positions of the axes in memory, with each block right behind its logical axis."""
        pairs = ((self.position(letter), self.block_position(letter)) for letter in letters)
        return [position for pair in pairs for position in pair if position is not None]

    def unpack(self, array: Array, letters: str, extents: Mapping[str, int] | None = None) -> Array:
        """Bring an array from this layout to the plain order `letters`, cut to `extents`."""
        padded = self.extents(array.shape)
        plain = array.transpose(self.digits(letters)).reshape([padded[each] for each in letters])
        return plain[tuple(slice((extents or {}).get(letter)) for letter in letters)]

    def pack(self, array: Array, letters: str) -> Array:
        """Bring an array from the plain order `letters` to this layout, padding with zeros."""
        shape = self.shape(dict(zip(letters, array.shape, strict=True)))
        if math.prod(shape) != array.size:
            padded = self.extents(shape)
            growth = [padded[each] - size for each, size in zip(letters, array.shape, strict=True)]
            array = np.pad(array, [(0, amount) for amount in growth])
        digits = self.digits(letters)
        return array.reshape([shape[digit] for digit in digits]).transpose(np.argsort(digits))


NCHW = Layout.parse("NCHW")
NHWC = Layout.parse("NHWC")
OIHW = Layout.parse("OIHW")
