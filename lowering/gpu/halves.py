"""Float32 tensors that are stored as float16, which is how tensor cores want to find them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from convoy.dialect.types import F16, F32
from convoy.lowering.emit.index import IndexLike
from convoy.lowering.emit.memory import Pointer
from convoy.lowering.emit.value import Val
from convoy.lowering.views import Buffer, View


@dataclass(frozen=True)
class HalfPointer(Pointer):
    """It converts as it loads and stores, so that most kernels need not know."""

    def load(self, offset: IndexLike = 0, *, alignment: int | None = None) -> Val:
        return as_stored(self).load(offset).to(F32)

    def store(self, offset: IndexLike, value: Val, *, alignment: int | None = None) -> None:
        as_stored(self).store(offset, value.to(F16))


def as_stored(pointer: Pointer) -> Pointer:
    """A pointer to the elements as they are in memory."""
    if isinstance(pointer, HalfPointer):
        return Pointer(pointer.base, F16, pointer.offset, pointer.base_alignment)
    return pointer


def halved(view: View, stand_ins: Mapping[Buffer, Buffer]) -> View:
    """The view as it is in memory."""
    if view.buffer in stand_ins:
        return replace(view, buffer=stand_ins[view.buffer], dtype=F16)
    return view
