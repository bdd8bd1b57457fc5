"""The cost model's choice of algorithm and knobs, within what the user has fixed."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from convoy.dialect.errors import require
from convoy.dialect.schedule import UNSCHEDULED, Schedule
from convoy.lowering.cpu.algorithm import Algorithm, algorithms, reporting_faults
from convoy.lowering.cpu.workload import Workload
from convoy.lowering.target import CpuTarget

MAX_KNOB = 4096


class Candidate(NamedTuple):
    schedule: Schedule
    cycles: float
    weight_growth: float


def knobs_of(schedule: Schedule) -> dict[str, int]:
    return {name: int(value) for name, value in schedule.knobs.items()}


def _applicable(workload: Workload, target: CpuTarget) -> dict[str, Algorithm]:
    found = {}
    for name, cls in algorithms().items():
        with reporting_faults([name]):
            if (algorithm := cls(workload, target)).applies():
                found[name] = algorithm
    return found


def candidates(
    workload: Workload, target: CpuTarget, wanted: Schedule = UNSCHEDULED
) -> list[Candidate]:
    """The complete schedules that agree with `wanted`, the cheapest first."""
    return list(_candidates(workload, target, wanted, frozenset(algorithms().values())))


@functools.lru_cache(maxsize=256)
def _candidates(
    workload: Workload, target: CpuTarget, wanted: Schedule, registered: object
) -> tuple[Candidate, ...]:
    """`registered` is there for the cache's key."""
    found: list[Candidate] = []
    for algorithm in _allowed(workload, target, wanted):
        with reporting_faults([algorithm.name]):
            found += _completions(algorithm, wanted)
    return tuple(sorted(found, key=lambda candidate: candidate.cycles))


def choose_schedule(
    workload: Workload, target: CpuTarget, wanted: Schedule, *, small: bool = False
) -> Schedule | None:
    """None if no algorithm applies. `small` puts the packed weights' size before speed."""
    found = candidates(workload, target, wanted)
    require(found or not (wanted.algorithm or wanted.knobs), f"cannot be scheduled as {wanted}")
    return (smallest(found) if small else found)[0].schedule if found else None


def smallest(found: list[Candidate]) -> list[Candidate]:
    least = min((each.weight_growth for each in found), default=1)
    return [each for each in found if each.weight_growth == least]


def _allowed(workload: Workload, target: CpuTarget, wanted: Schedule) -> list[Algorithm]:
    allowed = _applicable(workload, target)
    if name := wanted.algorithm:
        known, usable = ", ".join(algorithms()), ", ".join(allowed) or "none"
        require(
            name in algorithms(), f"asks for the unknown algorithm {name!r}; there are: {known}"
        )
        require(name in allowed, f"cannot use the algorithm {name!r}; it can use: {usable}")
        allowed = {name: allowed[name]}
    for knob, value in wanted.knobs.items():
        offered = (
            ", ".join(sorted({k for each in allowed.values() for k in each.knobs()})) or "none"
        )
        allowed = {name: each for name, each in allowed.items() if knob in each.knobs()}
        require(allowed, f"has no setting {knob!r}; its knobs are: {offered}")
        fits = isinstance(value, int) and 1 <= value <= MAX_KNOB
        require(fits, f"needs a whole number from 1 to {MAX_KNOB} for {knob!r}, not {value!r}")
    return list(allowed.values())


def _completions(algorithm: Algorithm, wanted: Schedule) -> Iterator[Candidate]:
    choices = {**algorithm.knobs(), **{knob: [value] for knob, value in knobs_of(wanted).items()}}
    for values in itertools.product(*choices.values()):
        knobs = dict(zip(choices, values, strict=True))
        if math.isfinite(cycles := algorithm.cost(knobs)):
            schedule = Schedule({**wanted, **knobs}, algorithm=algorithm.name)
            yield Candidate(schedule, cycles, algorithm.weight_growth(knobs))


def refuse_settings(wanted: Schedule) -> None:
    """What `choose_schedule` is for an op without a workload."""
    require(
        not (wanted.algorithm or wanted.knobs),
        f"cannot be scheduled as {wanted}: tuned kernels need constant float32 or 8-bit weights",
    )
