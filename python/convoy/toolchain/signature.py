"""What a library says of itself: its target, and the buffers that a run takes."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from convoy.dialect.errors import ConvoyError
from convoy.passes.frames.options import Frame

if TYPE_CHECKING:
    from convoy.dialect.types import DType, Shape

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Tensor:
    """An input or an output: a dense array in row-major order."""

    name: str
    dtype: DType
    shape: Shape
    layout: str | None = None
    bounded_axis: int | None = None
    """The axis, if any, whose extent is a capacity: a count says how much of it is valid."""
    frame: Frame | None = None
    """The frame that an input holds, or in whose pixels an output's boxes are."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Signature:
    target: str
    """The name that the library was compiled with, such as `host` or `cuda:sm_80`."""
    arch: str
    """The architecture of the library's own code. For CUDA, that of the host."""
    features: tuple[str, ...]
    arena_bytes: int
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """The model's own outputs, without the counts."""
    stack_bytes: int | None = field(default=None, kw_only=True)
    """For bare metal, the most stack that a run takes."""

    @property
    def is_bare_metal(self) -> bool:
        return self.stack_bytes is not None

    @property
    def is_cuda(self) -> bool:
        return self.target.startswith("cuda:")

    @property
    def bounded_outputs(self) -> tuple[Tensor, ...]:
        return tuple(output for output in self.outputs if output.bounded_axis is not None)

    @property
    def counts(self) -> tuple[Tensor, ...]:
        return tuple(
            Tensor(f"{output.name}.count", np.dtype(np.int64), ())
            for output in self.bounded_outputs
        )

    @property
    def output_buffers(self) -> tuple[Tensor, ...]:
        """All that a run writes, in the order of the C API."""
        return self.outputs + self.counts

    def to_json(self) -> str:
        counts = [
            _describe(count) | {"count_of": output.name}
            for count, output in zip(self.counts, self.bounded_outputs, strict=True)
        ]
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "target": self.target,
                "arch": self.arch,
                "features": self.features,
                "arena_bytes": self.arena_bytes,
                **({"stack_bytes": self.stack_bytes} if self.is_bare_metal else {}),
                "inputs": [_describe(tensor) for tensor in self.inputs],
                "outputs": [_describe(tensor) for tensor in self.outputs] + counts,
            }
        )

    @staticmethod
    def from_json(text: str | bytes) -> Signature:
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise ConvoyError(
                    f"it has format version {fields['format_version']}, and this Convoy reads "
                    f"up to version {FORMAT_VERSION}: upgrade convoy-mlir"
                )
            return Signature(
                target=str(fields["target"]),
                arch=str(fields["arch"]),
                features=tuple(fields["features"]),
                arena_bytes=int(fields["arena_bytes"]),
                stack_bytes=int(fields["stack_bytes"]) if "stack_bytes" in fields else None,
                inputs=tuple(_tensor(entry) for entry in fields["inputs"]),
                outputs=tuple(_tensor(e) for e in fields["outputs"] if "count_of" not in e),
            )
        except (ValueError, KeyError, TypeError):
            raise ConvoyError("its signature is damaged") from None


def _describe(tensor: Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "layout": tensor.layout,
        "bounded_axis": tensor.bounded_axis,
        **({"frame": vars(tensor.frame)} if tensor.frame else {}),
    }


def _tensor(entry: dict[str, Any]) -> Tensor:
    shape = tuple(int(extent) for extent in entry["shape"])
    dtype = np.dtype(entry["dtype"])
    frame = Frame.of_known(entry["frame"]) if "frame" in entry else None
    return Tensor(entry["name"], dtype, shape, entry["layout"], entry["bounded_axis"], frame)
