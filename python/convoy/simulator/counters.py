"""What the simulator counts in each launch."""

from __future__ import annotations

from dataclasses import astuple, dataclass

SECTOR_BYTES = 32


@dataclass(frozen=True)
class Counters:
    """In the order of `Counters` in engine/engine.h. An instruction counts once for its warp."""

    instructions: int = 0
    barriers: int = 0
    """Each counts once for its block."""
    matrix_instructions: int = 0
    load_bytes: int = 0
    """Of global memory, as are the next three. Bytes that lanes share count for each."""
    load_sectors: int = 0
    """The distinct 32-byte sectors of each instruction, summed."""
    store_bytes: int = 0
    """Atomics count as stores."""
    store_sectors: int = 0
    shared_requests: int = 0
    bank_conflicts: int = 0
    """The passes over shared memory beyond the fewest that accesses of that width can take."""
    unwritten_shared_reads: int = 0
    """Reads by a lane of what its block never wrote. They give NaN, or -1."""

    def __add__(self, other: Counters) -> Counters:
        return Counters(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def coalescing(self) -> float:
        """The bytes asked for over the bytes in the sectors moved: 1 or more if none is wasted."""
        sectors = self.load_sectors + self.store_sectors
        return (self.load_bytes + self.store_bytes) / (SECTOR_BYTES * sectors) if sectors else 1.0
