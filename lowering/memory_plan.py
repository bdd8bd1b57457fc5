"""Addresses for buffers: the arena by liveness, the weights one after another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from convoy.dialect.errors import ConvoyError
from convoy.dialect.types import round_up
from convoy.lowering.program import ARENA_ALIGN, Block, Weights
from convoy.lowering.views import Buffer, Space

# The int32 in which kernels report errors. It has the start of the arena to itself.
STATUS = Buffer(Space.ARENA, "status", 4)

_MAX_WEIGHT_BYTES = 2**31 - 2**24  # Code reaches its data with 32-bit offsets.


@dataclass(frozen=True)
class MemoryPlan:
    offsets: dict[Buffer, int]
    """In bytes from the start of the buffer's space."""
    blocks: tuple[Block, ...]
    arena_bytes: int
    weights: Weights


@dataclass(frozen=True)
class _Life:
    buffer: Buffer
    size: int
    first: int
    last: int


def plan_memory(steps: Sequence[Iterable[Buffer]], alignment: int = ARENA_ALIGN) -> MemoryPlan:
    """`steps` lists, for each kernel call in order, the buffers that it touches."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for number, buffers in enumerate(steps):
        for buffer in buffers:
            spans[buffer] = (spans.get(buffer, (number,))[0], number)
    lives = [
        _Life(buffer, round_up(buffer.size, alignment), *span)
        for buffer, span in spans.items()
        if buffer.space is Space.ARENA and buffer is not STATUS
    ]
    placed, arena_bytes = _pack(lives, len(steps), start=alignment)
    offsets = dict.fromkeys(spans, 0) | placed
    blocks = tuple(Block(e.buffer.name, placed[e.buffer], e.size, e.first, e.last) for e in lives)

    arrays, size = [], 0
    for buffer in spans:
        if buffer.contents is not None:
            offsets[buffer] = size
            arrays.append((size, buffer.contents))
            size = round_up(size + buffer.size, alignment)
    if size > _MAX_WEIGHT_BYTES:
        raise ConvoyError(f"the packed weights take {size} bytes, over the limit of 2 GiB")
    return MemoryPlan(offsets, blocks, arena_bytes, Weights(tuple(arrays), size))


def _pack(lives: list[_Life], steps: int, start: int) -> tuple[dict[Buffer, int], int]:
    """No one order suits every graph, so try a few, until one meets the lower bound."""
    live = [0] * steps
    for life in lives:
        for step in range(life.first, life.last + 1):
            live[step] += life.size
    orders = (
        lambda life: (-life.size, life.first),
        lambda life: (-max(live[life.first : life.last + 1]), -life.size),
        lambda life: (-life.size * (life.last - life.first + 1), life.first),
        lambda life: (life.first, -life.size),
    )
    attempts = []
    for order in orders:
        offsets = _first_fit(sorted(lives, key=order), steps, start)
        attempts.append((offsets, max((offsets[e.buffer] + e.size for e in lives), default=start)))
        if attempts[-1][1] == start + max(live, default=0):
            break
    return min(attempts, key=lambda attempt: attempt[1])


def _first_fit(lives: list[_Life], steps: int, start: int) -> dict[Buffer, int]:
    """Give each buffer the lowest offset that is free for its whole life."""
    taken: list[list[tuple[int, int]]] = [[] for _ in range(steps)]
    offsets = {}
    for life in lives:
        during = taken[life.first : life.last + 1]
        offset = start
        for low, high in sorted({used for step in during for used in step}):
            if offset + life.size <= low:
                break
            offset = max(offset, high)
        offsets[life.buffer] = offset
        for step in during:
            step.append((offset, offset + life.size))
    return offsets
