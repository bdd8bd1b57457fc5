"""The text of `onnx-mlir --EmitONNXIR`, turned back into an ONNX model."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from mlir import ir
from onnx import helper, numpy_helper

from convoy.dialect.attributes import CODECS
from convoy.dialect.errors import ConvoyError, require
from convoy.dialect.op import layer_name
from convoy.dialect.types import F32, I64, MLIR_NAMES, Array
from convoy.dialect.verifier import blaming
from convoy.importers.onnx.onnx_mlir_syntax import parse_onnx_dialect

OPSET = 22
"""onnx-mlir's plain op names have this opset's meaning. Older forms end in their version."""

_ELEMENTS = {name: helper.np_dtype_to_tensor_dtype(dtype) for dtype, name in MLIR_NAMES.items()}
_ENDS = ("onnx.Return", "onnx.Yield", "func.return")
_RENAMED = {"MaxPoolSingleOut": "MaxPool", "BatchNormalizationInferenceMode": "BatchNormalization"}
_BRANCHES = ("then_branch", "else_branch")
# Attributes of older forms that are now the inputs after the first.
_NOW_INPUTS = {
    "ClipV6": {"min": F32, "max": F32},
    "PadV2": {"pads": I64, "value": F32},
    "SplitV11": {"split": I64},
    "UpsampleV7": {"scales": F32},
    **{f"{name}V11": {"axes": I64} for name in ("Squeeze", "Unsqueeze", "ReduceSum")},
    **{
        f"Reduce{name}V13": {"axes": I64}
        for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
    },
}
_SAME_AS_NEWEST = re.compile(r"(Clip|Pad|Resize|Split|ReduceMax|ReduceMin)V1[1238]")


def read_onnx_mlir(text: str) -> onnx.ModelProto:
    module = parse_onnx_dialect(text)
    function = _entry_function(module)
    with module.context, blaming(function):
        translator = _Translator()
        graph = translator.function(function)
    opsets = [helper.make_opsetid("", OPSET)]
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted(translator.domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _entry_function(module: ir.Module) -> ir.Operation:
    operations = [each.operation for each in module.body]
    functions = [op for op in operations if op.name == "func.func" and len(op.regions[0].blocks)]
    for entry in (op for op in operations if op.name == "onnx.EntryPoint"):
        wanted = _attributes(entry).get("func")
        functions = [f for f in functions if f"@{f.attributes['sym_name'].value}" == str(wanted)]
    if len(functions) != 1:
        raise ConvoyError(f"a model needs exactly one entry function, not {len(functions)}")
    return functions[0]


def _attributes(operation: ir.Operation) -> dict[str, ir.Attribute]:
    named = (operation.attributes[at] for at in range(len(operation.attributes)))
    return {each.name: each.attr for each in named}


def _port_names(function: ir.Operation, side: str, count: int) -> list[str]:
    attributes = _attributes(function)
    names = [f"{side}{number}" for number in range(count)]
    if f"{side}_names" in attributes:
        names = [str(each) for each in _plain(attributes[f"{side}_names"])]
        require(len(names) == count, f"needs {count} {side} names")
    for number, entries in enumerate(
        attributes.get("arg_attrs" if side == "input" else "res_attrs", ())
    ):
        if "onnx.name" in entries and number < count:
            names[number] = str(_plain(entries["onnx.name"]))
    return names


def _element(mlir_type: ir.Type) -> int:
    require(str(mlir_type) in _ELEMENTS, f"has the unsupported element type {mlir_type}")
    return _ELEMENTS[str(mlir_type)]


def _value_info(name: str, mlir_type: ir.Type) -> onnx.ValueInfoProto:
    require(isinstance(mlir_type, ir.ShapedType), f"needs a tensor for {name!r}, not {mlir_type}")
    shape = [None if n < 0 else n for n in mlir_type.shape] if mlir_type.has_rank else None
    return helper.make_tensor_value_info(name, _element(mlir_type.element_type), shape)


def _plain(attribute: ir.Attribute) -> Any:
    """An attribute as `onnx.helper` takes it."""
    if isinstance(attribute, ir.DenseElementsAttr):
        return numpy_helper.from_array(CODECS[Array].decode(attribute))
    if isinstance(attribute, ir.ArrayAttr):
        return [_plain(each) for each in attribute]
    if isinstance(attribute, ir.TypeAttr):
        return _element(attribute.value)
    if isinstance(attribute, ir.StringAttr):
        return CODECS[str].decode(attribute)
    if isinstance(attribute, ir.IntegerAttr):
        require(re.fullmatch("[su]?i(1|8|16|32|64)", str(attribute.type)), f"has {attribute}")
        return int(attribute.value)
    is_number = isinstance(attribute, ir.FloatAttr | ir.BoolAttr)
    require(is_number, f"has the unsupported attribute {str(attribute)[:80]}")
    return attribute.value


class _Translator:
    def __init__(self) -> None:
        self.names: dict[ir.Value, str] = {}
        self.domains: set[str] = set()
        self._count = 0

    def function(self, function: ir.Operation) -> onnx.GraphProto:
        arguments = list(function.regions[0].blocks[0].arguments)
        names = _port_names(function, "input", len(arguments))
        self.names.update(zip(arguments, names, strict=True))
        graph = self._graph(function.regions[0], function)
        graph.input.extend(map(_value_info, names, (each.type for each in arguments)))
        return graph

    def _fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def _graph(self, region: ir.Region, function: ir.Operation | None = None) -> onnx.GraphProto:
        require(len(region.blocks) == 1, "needs regions of one block")
        operations = [each.operation for each in region.blocks[0]]
        require(operations and operations[-1].name in _ENDS, "does not end in a return")
        nodes = []
        for operation in operations[:-1]:
            with blaming(operation):
                nodes += self._nodes(operation)
        returned = list(operations[-1].operands)
        names = [self._fresh() for _ in returned]
        names = _port_names(function, "output", len(returned)) if function else names
        for source, name in zip(self._inputs(operations[-1]), names, strict=True):
            nodes += [helper.make_node("Identity", [source], [name])] * (source != name)
        outputs = list(map(_value_info, names, (each.type for each in returned)))
        return helper.make_graph(nodes, "main", [], outputs)

    def _inputs(self, operation: ir.Operation) -> list[str]:
        require(all(v in self.names for v in operation.operands), "uses an undefined value")
        return [self.names[value] for value in operation.operands]

    def _nodes(self, operation: ir.Operation) -> list[onnx.NodeProto]:
        dialect, _, kind = operation.name.partition(".")
        require(dialect == "onnx", "is not of the ONNX dialect; emit the model with --EmitONNXIR")
        inputs = self._inputs(operation)
        outputs = ["" if str(v.type) == "none" else self._fresh() for v in operation.results]
        self.names.update(zip(operation.results, outputs, strict=True))
        if not any(outputs):
            return []
        attributes = {
            key: _plain(attribute)
            for key, attribute in _attributes(operation).items()
            if "." not in key and key not in ("ResultNames", "shape_infer_pattern")
        }
        name = attributes.pop("onnx_node_name", layer_name(operation.location) or outputs[0])
        if kind == "If":
            attributes.update(zip(_BRANCHES, map(self._graph, operation.regions), strict=False))
        try:
            nodes = list(self._upgraded(kind, _trimmed(inputs), _trimmed(outputs), attributes))
        except (LookupError, TypeError, ValueError) as error:
            raise ConvoyError(f"node {name!r} ({kind}) is malformed: {error!r}") from None
        for node in nodes:
            node.name = str(name) if node.output == _trimmed(outputs) else ""
        return nodes

    def _upgraded(
        self, kind: str, inputs: list[str], outputs: list[str], attributes: dict[str, Any]
    ) -> Iterator[onnx.NodeProto]:
        """The nodes of the newest opset that one op stands for."""
        domain = None
        if kind in _NOW_INPUTS:
            for key, dtype in _NOW_INPUTS[kind].items():
                inputs.append(self._fresh() if key in attributes else "")
                if key in attributes:
                    value = numpy_helper.from_array(np.asarray(attributes.pop(key), dtype))
                    yield helper.make_node("Constant", [], inputs[-1:], value=value)
        if kind in _NOW_INPUTS or _SAME_AS_NEWEST.fullmatch(kind):
            kind, inputs = kind.rpartition("V")[0], _trimmed(inputs)
        if kind in ("Upsample", "ResizeV10"):
            kind, inputs = "Resize", [inputs[0], "", inputs[1]]
            attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        elif kind == "Split" and len(inputs) == 1:
            attributes["num_outputs"] = len(outputs)
        elif kind == "Dim":
            axis = attributes.get("axis", 0)
            kind, attributes = "Shape", {"start": axis, "end": axis + 1 or 2**31}
        elif kind == "Custom":
            kind, domain = attributes.pop("function_name"), attributes.pop("domain_name", "custom")
            self.domains.add(domain)
            for hint in ("output_element_type", "inputs_for_infer"):
                attributes.pop(hint, None)
        elif kind == "SoftmaxV11":
            flat, powers, shape = self._fresh(), self._fresh(), self._fresh()
            yield helper.make_node("Flatten", inputs, [flat], axis=attributes.pop("axis", 1))
            yield helper.make_node("Softmax", [flat], [powers])
            yield helper.make_node("Shape", inputs, [shape])
            kind, inputs = "Reshape", [powers, shape]
        node = helper.make_node(_RENAMED.get(kind, kind), inputs, outputs, domain=domain)
        given = ((key, value) for key, value in attributes.items() if value != [])
        node.attribute.extend(helper.make_attribute(key, value) for key, value in given)
        yield node


def _trimmed(names: Sequence[str]) -> list[str]:
    """Without the absent optional ones at the end."""
    return list(names[: max((at + 1 for at, name in enumerate(names) if name), default=0)])
