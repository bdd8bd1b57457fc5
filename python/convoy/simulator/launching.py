"""Runs one kernel on numpy arrays, in this process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from convoy.dialect.errors import ConvoyError
from convoy.simulator.counters import Counters
from convoy.simulator.device import INSTRUCTION_LIMIT, Device, Dim3
from convoy.simulator.ptx import parse

if TYPE_CHECKING:
    from convoy.dialect.types import Array


def launch(
    ptx: str,
    arguments: Sequence[Array | np.generic],
    grid: int | Sequence[int] = 1,
    block: int | Sequence[int] = 1,
    *,
    kernel: str | None = None,
    shared_bytes: int = 0,
    instruction_limit: int = INSTRUCTION_LIMIT,
) -> Counters:
    """An array is passed as a pointer and updated in place; a numpy scalar is passed by value.

    `kernel` may be left out if the module has only one.
    """
    module = parse(ptx)
    device = Device(module.chip, instruction_limit)
    kernels = device.load(module)
    names = [kernel] if kernel else list(kernels)
    if len(names) != 1 or names[0] not in kernels:
        raise ConvoyError(f"name one of the module's kernels: {', '.join(kernels)}")
    values, copies = [], []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            address = device.memory.allocate(argument.nbytes)
            on_device = device.memory.view(address, argument.nbytes).view(argument.dtype)
            on_device[:] = argument.ravel()
            copies.append((argument, on_device.reshape(argument.shape)))
            values.append(address.to_bytes(8, "little"))
        else:
            values.append(argument.tobytes())
    counters = device.launch(kernels[names[0]], _dim3(grid), _dim3(block), shared_bytes, values)
    for array, on_device in copies:
        if array.flags.writeable:
            array[...] = on_device
    return counters


def _dim3(extents: int | Sequence[int]) -> Dim3:
    x, y, z, *_ = *(extents if isinstance(extents, Sequence) else [extents]), 1, 1
    return x, y, z
