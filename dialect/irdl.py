"""The dialect's IRDL definition, built from the op table."""

from __future__ import annotations

import functools

from mlir import ir
from mlir.dialects import irdl
from mlir.dialects._ods_common import _cext

import convoy.dialect.ops  # noqa: F401  (fills the table)
from convoy.dialect.op import OPS, Op

_cext.globals.append_dialect_search_prefix("convoy.dialect")  # See convoy.py.


def _define(op: type[Op]) -> None:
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
    if required := [each for each in fields.attributes if each.required]:
        bases = [irdl.base(base_name=each.codec.irdl_base) for each in required]
        irdl.attributes_(bases, [each.name for each in required])
    count = len(op.RESULTS)
    irdl.results_(tensors(count), list(op.RESULTS), [irdl.Variadicity.single] * count)


@functools.cache
def irdl_text() -> str:
    """The definition, as `mlir-opt --irdl-file` reads it."""
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), ir.InsertionPoint(irdl.dialect("convoy").body):
            for name, op in OPS.items():
                if name.startswith("convoy."):
                    with ir.InsertionPoint(irdl.operation_(name.removeprefix("convoy.")).body):
                        _define(op)
        return str(module)


def new_context() -> ir.Context:
    """An MLIR context that knows the dialect."""
    context = ir.Context()
    context.enable_multithreading(False)  # Worker threads cannot call back into Python safely.
    irdl.load_dialects(ir.Module.parse(irdl_text(), context))
    return context
