"""Loads and stores in the forms that LLVM turns into few instructions on a Cortex-M."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import arith, llvm, scf

from convoy.dialect.types import I32, I64
from convoy.lowering.emit import scope
from convoy.lowering.emit.index import Index, IndexLike, vector_at
from convoy.lowering.emit.memory import Pointer
from convoy.lowering.emit.value import Val, constant, register_type

_HELIUM_LANES = 4


def _plain(pointer: Pointer) -> Pointer:
    return Pointer(pointer.base, pointer.dtype, pointer.offset, pointer.base_alignment)


class ToWeights(Pointer):
    """LLVM cannot know that stores leave the weights alone, and would load them again."""

    def load(self, offset: IndexLike = 0, *, alignment: int | None = None) -> Val:
        key = "weight", self.base, self.dtype, self.offset + offset
        return scope.once(key, lambda: _plain(self).load(offset, alignment=alignment))


class ByWords(Pointer):
    """Without vector registers, LLVM moves a vector of bytes one byte at a time."""

    def _words(self, offset: IndexLike) -> tuple[Pointer, Index] | None:
        at, size = self.offset + offset, self.dtype.itemsize
        count, rest = divmod(at.lanes * size, I32.itemsize)
        if rest or size >= I32.itemsize or self.dtype.kind not in "iu":
            return None
        if at.has_vector_atom or at.spread != tuple(range(at.lanes)):
            return None
        return (_plain(self) + offset).as_type(I32), vector_at(0, count)

    def load(self, offset: IndexLike = 0, *, alignment: int | None = None) -> Val:
        if (words := self._words(offset)) is None:
            return _plain(self).load(offset, alignment=alignment)
        start, at = words
        if _is_a_pair(start, at):
            pair = llvm.load(register_type(I64), start.address(), alignment=4, volatile_=True)
            return Val(pair, I64).bits_as(self.dtype)
        return start.load(at, alignment=start.alignment).bits_as(self.dtype)

    def store(self, offset: IndexLike, value: Val, *, alignment: int | None = None) -> None:
        if (words := self._words(offset)) is None:
            return _plain(self).store(offset, value, alignment=alignment)
        start, at = words
        whole = value.splat((self.offset + offset).lanes)
        if _is_a_pair(start, at):
            llvm.store(whole.bits_as(I64).ir, start.address(), alignment=4, volatile_=True)
            return None
        return start.store(at, whole.bits_as(I32), alignment=start.alignment)


def _is_a_pair(start: Pointer, words: Index) -> bool:
    """`ldrd` and `strd` move two aligned words. LLVM is sure to use them only if it is volatile."""
    return words.lanes == 2 and start.alignment >= I32.itemsize


class Scattering(Pointer):
    """Helium stores four lanes at any four offsets with one instruction."""

    def store(self, offset: IndexLike, value: Val, *, alignment: int | None = None) -> None:
        at, size = self.offset + offset, self.dtype.itemsize
        if at.lanes != _HELIUM_LANES or at.has_vector_atom or min(at.spread) < 0:
            return _plain(self).store(offset, value, alignment=alignment)
        first = Pointer(self.base, self.dtype, at.lane(0)).address()
        steps = constant([each * size for each in at.spread], I32)
        words, bits, shift = (
            _as_words(value).splat(at.lanes),
            constant(8 * size, I32),
            constant(0, I32),
        )
        operands = [first, *(each.ir for each in (steps, words, bits, shift))]
        llvm.CallIntrinsicOp(None, "llvm.arm.mve.vstr.scatter.offset", operands, [], [])
        return None


def _as_words(value: Val) -> Val:
    """With any upper bits. LLVM would clear those that a narrowing has just dropped."""
    maker = value.ir.owner
    if isinstance(maker, arith.TruncIOp) and maker.in_.type == register_type(I32, value.lanes):
        return Val(maker.in_, I32, value.lanes)
    return value.to(I32)


def walk(
    starts: Sequence[Pointer],
    strides: Sequence[int],
    trips: int,
    initial: list[Val],
    step: Callable[[Sequence[Pointer], list[Val]], list[Val]],
) -> tuple[list[Val], list[Pointer]]:
    """As `accumulate`, but the loop moves pointers and has no counter, which saves registers.

    It also gives the pointers after the last trip.
    """
    ends = [start + stride * trips for start, stride in zip(starts, strides, strict=True)]
    if trips < 2:
        return step(starts, initial) if trips else initial, ends
    carried = [*(each.address() for each in starts), *(each.ir for each in initial)]
    types, count, limit = [each.type for each in carried], len(starts), ends[0].address()

    def at(addresses: Sequence[ir.Value]) -> list[Pointer]:
        return [
            replace(
                start,
                base=address,
                offset=Index(),
                base_alignment=math.gcd(start.alignment, stride * start.dtype.itemsize),
            )
            for start, stride, address in zip(starts, strides, addresses, strict=False)
        ]

    op = scf.WhileOp(types, carried)
    with scope.inside(body := op.before.blocks.append(*types)):
        pointers = at(list(body.arguments))
        values = step(pointers, list(map(Val.like, initial, list(body.arguments)[count:])))
        moved = [(each + stride).address() for each, stride in zip(pointers, strides, strict=True)]
        goes_on = llvm.icmp(llvm.ICmpPredicate.ne, moved[0], limit)
        scf.ConditionOp(goes_on, [*moved, *(each.ir for each in values)])
    with scope.inside(again := op.after.blocks.append(*types)):
        scf.YieldOp(list(again.arguments))
    return list(map(Val.like, initial, list(op.results)[count:])), at(list(op.results))
