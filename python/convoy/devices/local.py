"""The devices that need no runner executable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from convoy import buffers
from convoy.devices.base import Device
from convoy.dialect.errors import ConvoyError
from convoy.files import scratch_directory

if TYPE_CHECKING:
    from convoy.dialect.types import Array


class ThisProcess(Device):
    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array], times: Array) -> None:
        for row in times:
            row[0] = self.model._native.run(inputs, outputs, row[1:] if len(row) > 1 else None)


class CudaSimulator(Device):
    is_simulated = True

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        from convoy.simulator import simulate

        buffers.input_buffers(self.library.signature, inputs)
        with scratch_directory() as scratch:
            self.model.save(scratch / "model.so")
            return dict(simulate(scratch / "model.so", inputs).outputs)

    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array], times: Array) -> None:
        raise ConvoyError("the PTX simulator does not model time")
