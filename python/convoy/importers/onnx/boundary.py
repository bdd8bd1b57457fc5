"""A model's inputs and outputs."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ValueInfoProto

from convoy.dialect.errors import InvalidOp, require
from convoy.dialect.extent import varies
from convoy.dialect.function import Port
from convoy.dialect.ops import constant, elementwise
from convoy.dialect.types import F16, F32, Array, DType, TensorType, Value, dtype_of
from convoy.importers.onnx.lengths import as_value
from convoy.importers.onnx.loading import (
    PACKED,
    Stored,
    TensorReader,
    dtype_from_code,
    text,
    values_of,
)
from convoy.importers.onnx.tensor import Tensor
from convoy.importers.ranges import Spans, with_extents

_UNNAMED = "?"
Declared = list[int | str]


def input_types(inputs: Sequence[ValueInfoProto], spans: Spans) -> dict[str, TensorType]:
    """Bind every symbolic dimension, from the given shapes or as a batch of 1."""
    infos = {text(each.name): each for each in inputs}
    require(len(infos) == len(inputs), "two inputs have the same name")
    given = with_extents(spans, {name: declared_sizes(info) for name, info in infos.items()})
    for name in given:
        known = ", ".join(map(repr, infos))
        require(name in infos, f"the model has no input {name!r}; its inputs are {known}")
    dtypes = {name: declared_dtype(info) for name, info in infos.items()}
    declared = {name: _declared_shape(info, given.get(name)) for name, info in infos.items()}
    symbols = _bind_symbols(declared, given)
    shapes = {
        name: list(given[name]) if name in given else [symbols.get(dim, dim) for dim in shape]
        for name, shape in declared.items()
    }
    _refuse_unbound(shapes)
    types = {}
    for name, shape in shapes.items():
        try:
            types[name] = TensorType.of(
                (1 if isinstance(d, str) else d for d in shape), dtypes[name]
            )
        except InvalidOp as error:
            raise InvalidOp(f"input {name!r}: {error}") from None
    return types


def declared_dtype(info: ValueInfoProto) -> DType:
    try:
        require(info.type.HasField("tensor_type"), "only tensors are supported")
        return dtype_from_code(info.type.tensor_type.elem_type)
    except InvalidOp as error:
        raise InvalidOp(f"{text(info.name)!r}: {error}") from None


def declared_sizes(info: ValueInfoProto) -> list[int | str | None]:
    """Each dimension's size, or else its name if it has one."""
    named = (text(dim.dim_param) for dim in info.type.tensor_type.shape.dim)
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else None
        if name in ("", _UNNAMED)
        else name
        for dim, name in zip(info.type.tensor_type.shape.dim, named, strict=True)
    ]


def _declared_shape(info: ValueInfoProto, given: Sequence[int] | None) -> Declared:
    name, tensor = text(info.name), info.type.tensor_type
    if not tensor.HasField("shape"):
        require(given is not None, f"input {name!r} has no shape; give one with --input-shape")
        return list(given or ())
    shape = [_UNNAMED if each is None else each for each in declared_sizes(info)]
    if given is not None:
        fits = len(given) == len(shape) and all(
            isinstance(old, str) or varies(new) or old == new
            for old, new in zip(shape, given, strict=True)
        )
        require(fits, f"input {name!r} has shape {_show(shape)}, so it cannot be {_show(given)}")
    return shape


def _bind_symbols(
    declared: Mapping[str, Declared], given: Mapping[str, Sequence[int]]
) -> dict[int | str, int]:
    """A name that a given shape binds is bound in the other inputs too."""
    seen: dict[int | str, set[int]] = defaultdict(set)
    for name, shape in given.items():
        for symbol, extent in zip(declared[name], shape, strict=True):
            if isinstance(symbol, str) and symbol != _UNNAMED:
                seen[symbol].add(extent)
    return {symbol: extents.pop() for symbol, extents in seen.items() if len(extents) == 1}


def _refuse_unbound(shapes: Mapping[str, Sequence[int | str]]) -> None:
    unbound = [
        f"input {name!r} has shape {_show(shape)}"
        for name, shape in shapes.items()
        if any(isinstance(dim, str) for dim in shape[1:])
    ]
    require(
        not unbound,
        f"{'; '.join(unbound)}: bind the unbound dimensions with --input-shape NAME=1,3,224,224 "
        "(input_shapes in Python)",
    )


def _show(shape: Sequence[int | str]) -> str:
    return f"[{', '.join(repr(dim).strip(chr(39)) for dim in shape)}]"


def widened(value: Value) -> Tensor:
    """float16 is computed in float32."""
    is_half = dtype_of(value) == F16
    return Tensor(elementwise("to_f32(x0)", value) if is_half else value, half=is_half)


def constant_tensor(array: Array, name: str = "") -> Tensor:
    is_half = array.dtype == F16
    return Tensor(constant(np.asarray(array, F32) if is_half else array, name), half=is_half)


def stored_tensor(reader: TensorReader, stored: Stored, name: str) -> Tensor:
    tensor = constant_tensor(reader.read(stored), name)
    return dataclasses.replace(tensor, packed=PACKED.get(values_of(stored).data_type))


def output_port(info: ValueInfoProto, tensor: Tensor) -> Port:
    name, value = text(info.name), tensor.filled()
    require(not tensor.packed, f"{name!r}: the element type of less than a byte is not supported")
    dtype = F16 if tensor.half else tensor.dtype
    if info.type.tensor_type.elem_type or info.type.WhichOneof("value") not in (
        None,
        "tensor_type",
    ):
        dtype = declared_dtype(info)
    if dtype == F16 and tensor.dtype == F32:
        value = elementwise("to_f16(x0)", value)
    require(dtype_of(value) == dtype, f"output {name!r} is declared {dtype} but is {tensor.dtype}")
    return Port(name, value, bounded_axis=tensor.axis)


def count_ports(outputs: Mapping[str, Tensor]) -> list[Port]:
    ports, taken = [], set(outputs)
    for name, tensor in outputs.items():
        if tensor.length:
            count_name = f"{name}_count"
            while count_name in taken:
                count_name += "_"
            taken.add(count_name)
            ports.append(Port(count_name, as_value(tensor.length), count_of=name))
    return ports
