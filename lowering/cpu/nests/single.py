"""A kernel that is one nest."""

from __future__ import annotations

from collections.abc import Collection

from convoy.lowering.cpu.module import CpuModule
from convoy.lowering.cpu.nests.lookup import CpuElements
from convoy.lowering.cpu.nests.loops import emit_nest
from convoy.lowering.cpu.nests.panels import with_packed_operand
from convoy.lowering.cpu.nests.partials import in_two_steps
from convoy.lowering.cpu.nests.plan import plan_nest
from convoy.lowering.cpu.nests.probe import probing
from convoy.lowering.kernels.module import Nest
from convoy.lowering.kernels.reader.nodes import Node


def emit_formula(module: CpuModule, nest: Nest, *, may_split: bool = True) -> None:
    with probing(module.placement, nest) as probe:
        plan = plan_nest(probe, module.target)
    if may_split and (steps := in_two_steps(module, nest, plan, probe.formula)):
        for step in steps:
            emit_formula(module, step, may_split=False)
        return
    flops = nest.flops_per_tap * plan.space.size
    with module.kernel(nest.layers, f"{nest.kind} {plan}", flops) as kernel:
        formula = nest.recipe(CpuElements(kernel, module.placement))
        emit_nest(kernel, plan, formula, kernel.tensor(nest.result))


def prepared_nest(module: CpuModule, node: Node, unready: Collection[Node] = ()) -> Nest:
    """A node's nest, after any kernel that packs an operand. The `unready` are not stored yet."""
    packing, nest = with_packed_operand(module, node, unready)
    if packing:
        emit_formula(module, packing)
    return nest
