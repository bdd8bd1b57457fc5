"""Reads a model's file and its tensors, external ones included."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from convoy.dialect.errors import ConvoyError, InvalidOp, require
from convoy.dialect.types import MLIR_NAMES, Array, DType, TensorType

_DTYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in MLIR_NAMES
}
_TYPE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}


def text(field: str | bytes) -> str:
    """Protobuf hands out a string as bytes when it is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def dtype_from_code(code: int) -> DType:
    require(code in _DTYPES, f"the element type {_TYPE_NAMES.get(code, code)} is not supported")
    return _DTYPES[code]


def load_model(path: Path) -> onnx.ModelProto:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConvoyError(f"cannot be read: {error.strerror}") from None
    require(content, "the file is empty")
    try:
        model: onnx.ModelProto = onnx.load_model_from_string(content)
    except DecodeError:
        raise ConvoyError("the file is cut short, damaged, or not an ONNX model") from None
    return model


class TensorReader:
    """Decodes tensors. External data must lie in `folder` or below it."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.files: dict[Path, None] = {}

    def read(self, tensor: TensorProto) -> Array:
        try:
            expected = TensorType.of(tensor.dims, dtype_from_code(tensor.data_type))
            external = tensor.data_location == TensorProto.EXTERNAL
            array = self._external(tensor, expected) if external else numpy_helper.to_array(tensor)
        except InvalidOp as error:
            raise InvalidOp(f"tensor {text(tensor.name)!r}: {error}") from None
        except (ValueError, OverflowError, OSError) as error:
            raise InvalidOp(f"tensor {text(tensor.name)!r} cannot be read: {error}") from None
        # Kernels rely on a true boolean being exactly 1.
        return np.asarray(array.view(np.uint8) != 0) if array.dtype.kind == "b" else array

    def _external(self, tensor: TensorProto, expected: TensorType) -> Array:
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        path = self._locate(entries.get("location", ""))
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", expected.nbytes))
        require(length == expected.nbytes, f"has {length} bytes of data, not {expected.nbytes}")
        require(0 <= offset <= path.stat().st_size - length, f"{path.name!r} is cut short")
        self.files[path] = None
        flat = np.fromfile(path, expected.dtype, expected.size, offset=offset)
        return flat.reshape(expected.shape)

    def _locate(self, location: str) -> Path:
        if self.folder is None:
            raise InvalidOp("its external data is not loaded; pass the model's path instead")
        try:
            path = (self.folder / location).resolve()
        except RuntimeError:
            raise InvalidOp(f"the external data {location!r} is a loop of links") from None
        require(
            path.is_relative_to(self.folder.resolve()) and not Path(location).is_absolute(),
            f"the external data {location!r} is outside the model's folder",
        )
        require(path.is_file(), f"the external data file {location!r} is missing")
        return path
