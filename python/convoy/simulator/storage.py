"""Where a kernel's variables, registers and constants lie."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from convoy.simulator.decode import Slot
from convoy.simulator.ptx import SPECIAL_REGISTERS, Register, Scalar, Variable

WARP = 32
_RED_ZONE = 1024
"""The gap after a shared variable, which catches an overrun. It keeps every bank in place."""


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


class Variables:
    """The addresses of the variables that one kernel names, each within its own space."""

    def __init__(self, variables: Iterable[Variable], in_module: Mapping[Variable, int]) -> None:
        self.addresses = dict(in_module)
        self.local_bytes = 0
        self.shared_ranges: list[tuple[int, int]] = []
        distinct = list(dict.fromkeys(variables))
        for variable in distinct:
            if variable.space in ("local", "param"):
                self.addresses[variable] = _aligned(self.local_bytes, variable.alignment)
                self.local_bytes = self.addresses[variable] + variable.size
            elif variable.space == "shared" and variable.size:
                start = self._next_shared(variable.alignment)
                self.addresses[variable] = start
                self.shared_ranges.append((start, start + variable.size))
        self.local_bytes = _aligned(self.local_bytes, 16)
        dynamic = [each for each in distinct if each.space == "shared" and not each.size]
        self.dynamic_start = self._next_shared(max([16, *(each.alignment for each in dynamic)]))
        self.addresses.update(dict.fromkeys(dynamic, self.dynamic_start))

    @property
    def static_shared_bytes(self) -> int:
        return sum(end - start for start, end in self.shared_ranges)

    def describe(self, space: str, address: int) -> str:
        """An address of shared or local memory, as an offset in the nearest variable."""
        for variable, start in sorted(self.addresses.items(), key=lambda item: -item[1]):
            margin = _RED_ZONE // 2 if space == "shared" else 0
            if variable.space == space and start - margin <= address:
                return f"offset {address - start} of {variable.name}"
        return f"address {address}"

    def _next_shared(self, alignment: int) -> int:
        """A variable gets the alignment that it asks for and no more, so luck hides no fault."""
        end = self.shared_ranges[-1][1] if self.shared_ranges else 0
        start = _aligned(end + _RED_ZONE, math.lcm(alignment, 128))
        return start + (alignment if alignment < 16 else 0)


class RegisterFile:
    """Gives each register and constant a slot of 32 lanes.

    PTX has a fresh register for nearly every result. Those that live within one basic block share
    slots, which keeps a warp's registers in the host's cache.
    """

    def __init__(self, addresses: Mapping[Variable, int]) -> None:
        self.contents = bytearray(4 * WARP * len(SPECIAL_REGISTERS))
        self._addresses = addresses
        self._offsets = {
            Slot(Register(name, 32), 32): 4 * WARP * index
            for index, name in enumerate(SPECIAL_REGISTERS)
        }
        self._free: dict[int, list[int]] = defaultdict(list)

    def offset(self, slot: Slot) -> int:
        if (offset := self._offsets.get(slot)) is None:
            offset = self._offsets[slot] = self._append(slot.value, slot.lane_bits)
        return offset

    def borrow(self, slot: Slot) -> None:
        """Start the life of a temporary."""
        if free := self._free[slot.lane_bits]:
            self._offsets[slot] = free.pop()

    def release(self, slot: Slot) -> None:
        self._free[slot.lane_bits].append(self._offsets.pop(slot))

    def _append(self, value: Scalar, bits: int) -> int:
        if isinstance(value, Variable):
            value = self._addresses[value]
        number = value if isinstance(value, int) else -1
        offset = len(self.contents)
        self.contents += (number % 2**bits).to_bytes(bits // 8, "little") * WARP
        return offset


def find_temporaries(
    blocks: Sequence[Sequence[tuple[Sequence[Slot], Sequence[Slot]]]],
) -> tuple[dict[int, list[Slot]], dict[int, list[Slot]]]:
    """The registers that no basic block hands on: by the step that starts each, and that ends it.

    A step is what an instruction overwrites in all its lanes, and all else that it mentions.
    """
    lives: dict[Slot, list[int]] = {}
    lasting: set[Slot] = set()
    position = 0
    for steps in blocks:
        block_start = position
        for overwritten, mentioned in steps:
            for slot in mentioned:
                if (life := lives.get(slot)) and life[0] >= block_start:
                    life[1] = position
                else:
                    lasting.add(slot)
            for slot in overwritten:
                life = lives.setdefault(slot, [position, position])
                life[1] = position
                if life[0] < block_start:
                    lasting.add(slot)
            position += 1
    starts, ends = defaultdict(list), defaultdict(list)
    for slot, (first, last) in lives.items():
        if slot not in lasting:
            starts[first].append(slot)
            ends[last].append(slot)
    return starts, ends
