"""Vectorised loop nests for any formula: the CPU's kernel for every op without a tuned one.

`probe` finds out which memory a formula touches, `plan` picks the loops and the vector axes from
that, and `loops` emits them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from convoy.dialect.op import Op
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import Value, dense_strides
from convoy.lowering.cpu.module import CpuModule
from convoy.lowering.cpu.nests.lookup import CpuOperands
from convoy.lowering.cpu.nests.loops import emit_nest
from convoy.lowering.cpu.nests.plan import plan_nest
from convoy.lowering.cpu.nests.probe import Recipe, probing
from convoy.lowering.emit.index import linear, unravel
from convoy.lowering.formulas.catalog import formula_of
from convoy.lowering.formulas.formula import Formula
from convoy.lowering.formulas.fusion import KernelOperands, fused_ops
from convoy.lowering.placement import Copy
from convoy.lowering.views import View


def emit_formula(module: CpuModule, op: Op, inlined: Collection[Value]) -> None:
    _emit(
        module,
        lambda operands: formula_of(op, operands),
        module.placement[op.result],
        inlined,
        layers=[each.name for each in fused_ops(op, inlined)],
        kind=op.NAME.removeprefix("convoy."),
        flops_per_tap=2 if isinstance(op, Linear) else 0,
    )


def emit_copy(module: CpuModule, copy: Copy, layer: str) -> None:
    def recipe(operands: KernelOperands) -> Formula:
        source, shape = operands.memory(copy.source), copy.target.shape
        if source.shape == shape:
            return Formula.pointwise(shape, source.dtype, source.__getitem__)
        strides = dense_strides(shape)
        return Formula.pointwise(
            shape, source.dtype, lambda at: source[unravel(linear(at, strides), source.shape)]
        )

    _emit(module, recipe, copy.target, (), layers=[layer], kind="copy")


def _emit(
    module: CpuModule,
    recipe: Recipe,
    result: View,
    inlined: Collection[Value],
    *,
    layers: Sequence[str],
    kind: str,
    flops_per_tap: int = 0,
) -> None:
    if 0 in result.shape:
        return
    with probing(module, recipe, result, inlined) as probe:
        plan = plan_nest(probe, module.target)
    with module.kernel(layers, f"{kind} {plan}", flops_per_tap * plan.space.size) as kernel:
        formula = recipe(CpuOperands(kernel, module.placement, inlined))
        emit_nest(kernel, plan, formula.simplified(), kernel.tensor(result))
