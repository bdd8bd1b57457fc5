"""One total for the data that a compile makes up: tables, folded constants, unpacked files.

A limit on each tensor is not enough, since a few bytes of a model can ask for many of them.
"""

from __future__ import annotations

from dataclasses import dataclass

from convoy.dialect.errors import require

BASE_BYTES = 640 * 2**20
# Real weights grow as they are folded: int8 to float32, with a scale spread over each block.
BYTES_PER_STORED_BYTE = 16


@dataclass
class Budget:
    stored: int = 0
    """The bytes of weights that the model really holds."""
    spent: int = 0

    def spend(self, nbytes: int, what: str) -> None:
        """Call this before the memory is taken."""
        self.spent += int(nbytes)  # No constant has a size that varies.
        require(
            self.spent <= BASE_BYTES + BYTES_PER_STORED_BYTE * self.stored,
            f"{what} takes the constants that are computed at compile time to "
            f"{self.spent >> 20} MiB, over the limit of {BASE_BYTES >> 20} MiB plus "
            f"{BYTES_PER_STORED_BYTE} times the model's stored weights",
        )
