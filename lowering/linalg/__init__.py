"""A graph in upstream dialects only: linalg on tensors, for other MLIR tools to take further."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func
from mlir.passmanager import PassManager

from convoy.dialect import ops
from convoy.dialect.graph import Graph
from convoy.dialect.op import Op
from convoy.dialect.types import I64, Value
from convoy.dialect.verifier import blaming
from convoy.lowering.emit import scope
from convoy.lowering.formulas.catalog import formula_of
from convoy.lowering.linalg import tensors
from convoy.lowering.linalg.generic import Generics
from convoy.lowering.linalg.selection import nms, top_k
from convoy.lowering.linalg.tensors import SsaTensor


def linalg_text(graph: Graph) -> str:
    """One function, `main`, with the model's inputs and outputs in order. Integers are signless."""
    # A context never frees the weights put into it, so they go into one that is thrown away.
    with graph, ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        module = ir.Module.create()
        inputs, outputs = graph.inputs, graph.outputs
        signature = tuple([tensors.mlir_type(p.type) for p in each] for each in (inputs, outputs))
        with ir.InsertionPoint(module.body):
            entry = func.FuncOp("main", signature).add_entry_block()
        lowered: dict[Value, SsaTensor] = {
            port.value: SsaTensor(argument, port.type)
            for port, argument in zip(inputs, entry.arguments, strict=True)
        }
        with scope.body(entry, I64):
            for op in graph.main.ops():
                with blaming(op.operation):
                    lowered.update(zip(op.results, _lower(op, Generics(lowered)), strict=True))
            func.ReturnOp([lowered[port.value].ir for port in outputs])
        PassManager.parse("builtin.module(cse)").run(module.operation)
        return str(module)


def _lower(op: Op, generics: Generics) -> Sequence[SsaTensor]:
    types, lowered = op.result_types, generics.tensors
    if not any(each.size for each in types):
        return [tensors.empty(each) for each in types]
    match op:
        case ops.Nms():
            return nms(op, generics)
        case ops.TopK():
            return top_k(op, generics)
        case ops.Constant():
            return [tensors.literal(op.array)]
        case ops.Reshape():
            return [lowered[op.input].reshaped(op.shape)]
        case ops.Concat():
            return [tensors.concatenated([lowered[each] for each in op.inputs], op.dim, *types)]
        case ops.Slice() if min(op.steps, default=1) > 0:
            return [lowered[op.input].sliced(op.starts, op.steps, op.shape)]
        case ops.Pad(mode="constant") if lowered[op.input].type.size:
            fill = 0 if op.value is None else lowered[op.value].extract(())
            return [lowered[op.input].padded(op.pairs, fill)]
    return [generics.compute(formula_of(op, generics))]
