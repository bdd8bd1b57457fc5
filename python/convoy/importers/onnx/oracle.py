"""onnxruntime as a second opinion on an ONNX model. It is optional."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from convoy.dialect.errors import ConvoyError
from convoy.dialect.types import Array


def run_onnxruntime(
    path: Path, inputs: Mapping[str, Array], *, every_tensor: bool = False
) -> dict[str, Array]:
    """The model's outputs by name, and with `every_tensor` those of all its nodes."""
    try:
        import onnxruntime
    except ImportError:
        raise ConvoyError("onnxruntime is not installed") from None
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    # Its default int8 kernels for x86 saturate at 16 bits.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    try:
        source = _returning_every_tensor(path) if every_tensor else str(path)
        session = onnxruntime.InferenceSession(source, settings, ["CPUExecutionProvider"])
        results = session.run(None, dict(inputs))
    except Exception as error:  # Its exceptions share no base class.
        raise ConvoyError(f"onnxruntime cannot run it: {str(error).strip()[:300]}") from None
    names = (output.name for output in session.get_outputs())
    return {n: r for n, r in zip(names, results, strict=True) if isinstance(r, np.ndarray)}


def _returning_every_tensor(path: Path) -> bytes:
    model = onnx.load(path, format="protobuf")
    returned = {"", *(output.name for output in model.graph.output)}
    for node in model.graph.node:
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in node.output if name not in returned
        )
    return bytes(model.SerializeToString())
