"""Runs a whole CUDA library, unchanged, on the simulator."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convoy.common.files import PathLike, scratch_directory
from convoy.dialect.errors import ConvoyError
from convoy.run import buffers
from convoy.run.model import Model, load
from convoy.simulator.counters import Counters
from convoy.simulator.driver import Driver, LaunchRecord
from convoy.simulator.emulation import run_emulated
from convoy.simulator.errors import KernelFault
from convoy.simulator.native import simulating_arch
from convoy.simulator.serving import run_program
from convoy.simulator.stand_in import client
from convoy.toolchain.library import Library, StepNote

if TYPE_CHECKING:
    from convoy.dialect.types import Array


@dataclass(frozen=True)
class SimulatedStep(StepNote):
    kernel: str
    counters: Counters


@dataclass(frozen=True)
class Simulation:
    outputs: dict[str, Array]
    """As `Model.run` gives them."""
    steps: tuple[SimulatedStep, ...]


def simulate(model: Model | PathLike, inputs: Mapping[str, Array]) -> Simulation:
    """Run a compiled model, or a saved library, on the chip that it was compiled for."""
    library = (model if isinstance(model, Model) else load(model))._library
    signature = library.signature
    if not signature.is_cuda:
        raise ConvoyError(f"the PTX simulator runs CUDA libraries, not one for {signature.target}")
    driver = Driver(chip=int(signature.target.removeprefix("cuda:sm_")))
    try:
        outputs = _run(library, buffers.input_buffers(signature, inputs), driver)
    except KernelFault as fault:
        culprit = library.steps[len(driver.launches) :][:1]
        layers = "".join(f"{', '.join(step.layers)}: " for step in culprit if step.layers)
        raise KernelFault(f"{layers}{fault}") from None
    steps = tuple(map(_step, library.steps, driver.launches))
    return Simulation(buffers.named_outputs(signature, outputs), steps)


def _step(note: StepNote, launch: LaunchRecord) -> SimulatedStep:
    return SimulatedStep(note.layers, note.algorithm, note.flops, launch.kernel, launch.counters)


def _run(library: Library, inputs: list[Array], driver: Driver) -> list[Array]:
    outputs = buffers.output_buffers(library.signature, inputs)
    if library.arch != simulating_arch():
        run_emulated(library, inputs, outputs, driver)
        return outputs
    with scratch_directory() as scratch:
        (scratch / "library.so").write_bytes(library.contents)
        paths = [scratch / f"buffer{index}" for index in range(len(inputs + outputs))]
        for path, array in zip(paths, inputs + outputs, strict=True):
            array.tofile(path)
        arguments = [
            str(scratch / "library.so"),
            library.prefix,
            json.dumps([array.shape for array in inputs]),
            *map(str, paths),
        ]
        process = run_program([sys.executable, "-I", "-S", client.__file__, *arguments], driver)
        if process.returncode:
            raise ConvoyError(process.stdout.strip() or f"the library died ({process.returncode})")
        return [
            np.fromfile(path, array.dtype).reshape(array.shape)
            for path, array in zip(paths[len(inputs) :], outputs, strict=True)
        ]
