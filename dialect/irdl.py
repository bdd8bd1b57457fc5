"""The dialect's IRDL definition, built from the op table."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection

from mlir import ir
from mlir.dialects import irdl
from mlir.dialects._ods_common import _cext

import convoy.dialect.ops  # noqa: F401  (fills the table)
from convoy.dialect.attributes import CODECS, Codec
from convoy.dialect.op import OPS, SEGMENT_SIZES, Op
from convoy.dialect.verifier import blaming

_cext.globals.append_dialect_search_prefix("convoy.dialect")  # See convoy.py.

SCALAR_OP = "convoy.scalar"
EXTENT_OP = "convoy.extent"
USUAL_LAYOUTS = (
    *map("".join, itertools.permutations("NCHW")),
    *(f"NCHW{1 << power}c" for power in range(1, 7)),
)


def _define(op: type[Op], layouts: Collection[str]) -> None:
    def tensors(count: int) -> list[ir.Value]:
        # A constraint binds to one type, so each operand needs its own.
        return [irdl.base(base_name="!builtin.tensor") for _ in range(count)]

    fields = op.fields()
    slots = {
        f"{each.name}{slot}" if each.kind == "run" else each.name: (
            irdl.Variadicity.single if each.kind == "required" else irdl.Variadicity.optional
        )
        for each in fields.operands
        for slot in range(each.slots)
    }
    if slots:
        irdl.operands_(tensors(len(slots)), list(slots), list(slots.values()))
    constraints = {
        each.name: _any_of_its_kind(each.codec)
        if each.required
        else irdl.any_of([irdl.is_(ir.StringAttr.get(name)) for name in layouts])
        for each in fields.attributes
        if each.required or (layouts and each.is_always_written)
    }
    if constraints:
        irdl.attributes_(list(constraints.values()), list(constraints))
    count = len(op.RESULTS)
    irdl.results_(tensors(count), list(op.RESULTS), [irdl.Variadicity.single] * count)


def _any_of_its_kind(codec: Codec) -> ir.Value:
    """IRDL cannot load a choice between bases, so `verifier` checks what may hold sizes."""
    return irdl.any() if codec.from_sizes else irdl.base(base_name=codec.irdl_base)


def _define_extent() -> None:
    """It gives a size that varies as a scalar, for upstream's ops and for kernels."""
    irdl.attributes_([irdl.base(base_name="#builtin.string")], ["size"])
    irdl.results_([irdl.any()], ["result"], [irdl.Variadicity.single])


def extent_value(size: int, result: ir.Type) -> ir.Value:
    return ir.Operation.create(EXTENT_OP, [result], [], {"size": CODECS[int].write(size)}).result


def extent_of(operation: ir.Operation) -> int:
    found: int = CODECS[int].read("size", operation.attributes["size"])
    return found


def _define_scalar() -> None:
    """It computes `expr` inside a linalg op's body, so it is no op of the table."""
    irdl.operands_([irdl.any()], ["arguments"], [irdl.Variadicity.variadic])
    irdl.attributes_([irdl.base(base_name="#builtin.string")], ["expr"])
    irdl.results_([irdl.any()], ["result"], [irdl.Variadicity.single])


@functools.cache
def irdl_text(layouts: tuple[str, ...] = ()) -> str:
    """The definition, as `mlir-opt --irdl-file` reads it.

    With `layouts`, a convolution must name one of those. Without, `verifier` checks its layout.
    """
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), ir.InsertionPoint(irdl.dialect("convoy").body):
            for name, op in OPS.items():
                if name.startswith("convoy."):
                    with ir.InsertionPoint(irdl.operation_(name.removeprefix("convoy.")).body):
                        _define(op, layouts)
            for name, define in ((SCALAR_OP, _define_scalar), (EXTENT_OP, _define_extent)):
                with ir.InsertionPoint(irdl.operation_(name.removeprefix("convoy.")).body):
                    define()
        return str(module)


def new_context() -> ir.Context:
    """An MLIR context that knows the dialect."""
    context = ir.Context()
    context.enable_multithreading(False)  # Worker threads cannot call back into Python safely.
    irdl.load_dialects(ir.Module.parse(irdl_text(), context))
    return context


def parse_module(text: str) -> ir.Module:
    """Parse and verify, and add the attributes that IRDL needs and a writer may leave out."""
    module = _parsed(text)
    with module.context:
        for operation in _operations(module):
            for field in OPS[operation.name].fields().attributes:
                if field.is_always_written and field.name not in operation.attributes:
                    operation.attributes[field.name] = field.codec.write(field.default)
    return module


def _operations(module: ir.Module) -> list[ir.Operation]:
    blocks = (block for each in module.body for region in each.regions for block in region)
    return [each.operation for block in blocks for each in block if each.operation.name in OPS]


def _parsed(text: str) -> ir.Module:
    try:
        return ir.Module.parse(text, new_context())
    except ir.MLIRError as error:
        if not any(SEGMENT_SIZES in each.message for each in error.error_diagnostics):
            raise
    with ir.Context() as lenient:
        lenient.allow_unregistered_dialects = True
        module = ir.Module.parse(text)
        for operation in _operations(module):
            op = OPS[operation.name]
            if op.fields().needs_segment_sizes and SEGMENT_SIZES not in operation.attributes:
                with blaming(operation):
                    sizes = op.implied_segment_sizes(operation)
                operation.attributes[SEGMENT_SIZES] = ir.DenseI32ArrayAttr.get(sizes)
        completed = module.operation.get_asm(enable_debug_info=True, use_local_scope=True)
    return ir.Module.parse(completed, new_context())
