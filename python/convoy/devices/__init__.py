"""Where a compiled model runs: this process, a board, qemu or the PTX simulator."""

from convoy.devices.base import Device, StepTime
from convoy.devices.board import open_board, open_emulator
from convoy.devices.cortex_m import CortexMEmulator
from convoy.devices.local import CudaSimulator, ThisProcess
from convoy.dialect.errors import ConvoyError
from convoy.run.model import Model

__all__ = ["Device", "StepTime", "open_device"]


def open_device(model: Model, *, simulate: bool = False, runner: str | None = None) -> Device:
    """`runner` is a command prefix, such as `ssh HOST`. Close the device, or use `with`."""
    if model.signature.is_bare_metal:
        if simulate and runner is None:
            return CortexMEmulator(model)
        raise ConvoyError(
            f"a library for {model.signature.target} runs only in your firmware, or with --simulate"
        )
    if runner is None and not simulate:
        return ThisProcess(model)
    if runner is None:
        return CudaSimulator(model) if model.signature.is_cuda else open_emulator(model)
    if simulate:
        raise ConvoyError("a model runs either through a runner or simulated, not both")
    if model.signature.is_cuda:
        raise ConvoyError("a runner takes CPU libraries only; pack a CUDA library for its machine")
    return open_board(model, runner)
