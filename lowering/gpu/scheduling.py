"""Chooses an algorithm and its knobs for a convolution or a matmul, within what the user fixed."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import Any

from convoy.dialect.errors import InvalidOp, require
from convoy.dialect.op import Op
from convoy.dialect.ops import constant_value
from convoy.dialect.schedule import UNSCHEDULED, Schedule
from convoy.dialect.types import F32, dtype_of
from convoy.lowering.gpu.chips import Chip
from convoy.lowering.gpu.products.algorithm import Algorithm
from convoy.lowering.gpu.products.depthwise import Depthwise
from convoy.lowering.gpu.products.dp4a import Dp4a
from convoy.lowering.gpu.products.forms import form_of
from convoy.lowering.gpu.products.matvec import Matvec
from convoy.lowering.gpu.products.tensor_core import TensorCore
from convoy.lowering.gpu.products.tiled import Tiled
from convoy.lowering.gpu.products.workload import Workload
from convoy.lowering.target import CudaTarget

ALGORITHMS: dict[str, type[Algorithm]] = {
    each.NAME: each for each in (Depthwise, Matvec, Dp4a, TensorCore, Tiled)
}
"""Unless the user names one, a layer gets the first that suits it."""


def workload_of(op: Op, target: CudaTarget, precision: str) -> Workload | None:
    """None for an op that only its formula computes."""
    form = form_of(op)
    workload = Workload.of(form, precision, Chip.of(target)) if form else None
    return workload if workload and workload.is_supported else None


def choose_schedule(
    op: Op, target: CudaTarget, precision: str, wanted: Schedule
) -> Schedule | None:
    """Complete `wanted`, or refuse it. None for an op that has no schedules."""
    chosen = choose_algorithm(workload_of(op, target, precision), wanted)
    return wanted | chosen.schedule if chosen else None


def candidates(op: Op, target: CudaTarget, precision: str) -> list[Schedule]:
    """Complete schedules to try on a GPU: the default first, and then the algorithms in turns."""
    workload = workload_of(op, target, precision)
    if workload is None:
        return []
    usable = _usable(workload, UNSCHEDULED)
    turns = itertools.zip_longest(
        *(_ranked(each.NAME, workload, UNSCHEDULED)[0] for each in usable)
    )
    return [each.schedule for turn in turns for each in turn if each]


def workload_key(op: Op, precision: str) -> str:
    """Layers with equal keys have the same schedules, and share an entry of a tuning log."""
    if (form := form_of(op)) is None:
        return ""
    g, dtypes = form.geometry, (dtype_of(form.op.input), dtype_of(form.op.weight))
    windows = (
        f"k{w.size}s{w.stride}d{w.dilation}p{w.before},{w.after}" for w in (g.rows, g.columns)
    )
    return " ".join(
        (
            f"{op.NAME.removeprefix('convoy.')} {dtypes[0]}*{dtypes[1]}",
            *([precision] if dtypes[0] == F32 else []),
            *(["variable"] if constant_value(form.op.weight) is None else []),
            f"{form.layout} {g.batch}x{g.height}x{g.width}x{g.in_channels}",
            f"to {g.out_height}x{g.out_width}x{g.out_channels} g{g.groups}",
            *windows,
        )
    )


def choose_algorithm(workload: Workload | None, wanted: Schedule) -> Algorithm | None:
    is_asked = bool(wanted.algorithm or wanted.knobs)
    if workload is None:
        require(not is_asked, f"cannot be scheduled as {wanted}: on a GPU it has no algorithms")
        return None
    faults = []
    for algorithm in _usable(workload, wanted):
        settings, fault = _ranked(algorithm.NAME, workload, Schedule(wanted.knobs))
        if settings:
            return settings[0]
        faults.append(fault)
    if is_asked:
        raise InvalidOp(f"cannot be scheduled as {wanted}: {faults[0]}")
    return None


def _usable(workload: Workload, wanted: Schedule) -> list[type[Algorithm]]:
    """The algorithms that take the workload and the user's knobs, in the order of preference."""
    usable = [each for each in ALGORITHMS.values() if not each.refusal(workload)]
    if name := wanted.algorithm:
        known = ", ".join(ALGORITHMS)
        require(name in ALGORITHMS, f"asks for the algorithm {name!r}, but a GPU has: {known}")
        refusal = ALGORITHMS[name].refusal(workload)
        require(not refusal, f"cannot use the algorithm {name!r}: {refusal}")
        usable = [ALGORITHMS[name]]
    for knob, value in wanted.knobs.items():
        offered = ", ".join(dict.fromkeys(knob for each in usable for knob in each.CHOICES))
        usable = [each for each in usable if knob in each.CHOICES]
        require(usable, f"has no setting {knob!r}; its knobs are: {offered}")
        choices = usable[0].CHOICES[knob]
        usable = [each for each in usable if value in list(each.CHOICES[knob])]
        listed = (
            f"{choices[0]} to {choices[-1]}"
            if isinstance(choices, range) and choices.step == 1
            else ", ".join(map(str, choices))
        )
        require(usable, f"cannot have {knob}={value!r}; it takes {listed}")
    return sorted(usable, key=lambda each: not each.is_default_for(workload))


@functools.lru_cache(maxsize=256)
def _ranked(name: str, workload: Workload, fixed: Schedule) -> tuple[list[Algorithm], str | None]:
    """The settings that work, the best first, and what is wrong with the first that does not."""
    algorithm = ALGORITHMS[name]
    knobs: dict[str, Any] = dict(fixed)
    if knobs.keys() == algorithm.CHOICES.keys():
        settings = [algorithm(**knobs)]
    elif knobs:
        settings = [dataclasses.replace(each, **knobs) for each in algorithm.proposals(workload)]
    else:
        settings = list(algorithm.proposals(workload))
    faults = {each: each.fault(workload) for each in settings}
    working = [each for each, fault in faults.items() if not fault]
    first_fault = next(filter(None, faults.values()), None)
    return sorted(working, key=lambda each: each.cycles(workload)), first_fault
