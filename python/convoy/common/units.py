"""Sizes and shapes, as reports print them."""

from collections.abc import Sequence

from convoy.dialect.extent import varies


def format_bytes(count: int) -> str:
    if count < 1000:
        return f"{count} B"
    return f"{count / 1e3:.1f} kB" if count < 1e6 else f"{count / 1e6:.2f} MB"


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(f"({each})" if varies(each) else str(each) for each in shape) or "scalar"
