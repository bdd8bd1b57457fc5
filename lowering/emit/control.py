"""Loops and branches. A loop's body is traced once: `for row in loop(height): ...`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlir.dialects import scf

from convoy.dialect.extent import varies
from convoy.lowering.emit import scope
from convoy.lowering.emit.index import Condition, Index, IndexLike, vector_at
from convoy.lowering.emit.value import Val, constant, register_type


def _start_loop(first: Index, end: Index, carried: Sequence[Val]) -> tuple[scf.ForOp, Index]:
    dtype = scope.index_dtype()
    bounds = first.value().ir, end.value().ir, constant(1, dtype).ir
    op = scf.ForOp(*bounds, [each.ir for each in carried])
    return op, Index.from_value(Val(op.induction_variable, dtype), first.low, end.high - 1)


def _static_trips(first: Index, end: Index) -> int | None:
    trips = end - first
    return 0 if first.is_never_below(end) else max(trips.constant, 0) if trips.is_constant else None


def loop(end: IndexLike, first: IndexLike = 0) -> Iterator[Index]:
    """Count from `first` up to `end`. The body must not `break`."""
    start, stop = Index.of(first), Index.of(end)
    trips = _static_trips(start, stop)
    if trips in (0, 1):
        yield from [start] * trips
        return
    op, counter = _start_loop(start, stop, ())
    with scope.inside(op.body):
        yield counter
        scf.YieldOp([])


def accumulate(
    end: IndexLike,
    initial: Sequence[Val],
    step: Callable[[Index, list[Val]], Sequence[Val]],
    first: IndexLike = 0,
) -> list[Val]:
    """A loop that carries values in registers: each trip is `values = step(counter, values)`."""
    start, stop = Index.of(first), Index.of(end)
    trips = _static_trips(start, stop)
    if trips in (0, 1):
        return list(step(start, list(initial)) if trips else initial)
    op, counter = _start_loop(start, stop, initial)
    with scope.inside(op.body):
        updated = step(counter, list(map(Val.like, initial, op.inner_iter_args)))
        scf.YieldOp([new.splat(old.lanes).ir for old, new in zip(initial, updated, strict=True)])
    return list(map(Val.like, initial, op.results))


def tiles(extent: int, size: int) -> Iterator[tuple[Index, int]]:
    """The start and size of each tile: a loop over the full ones, then the smaller last one.

    If the size of that one varies, its elements come one by one.
    """
    whole, rest = divmod(extent, size)
    for tile in loop(whole):
        yield tile * size, size
    if varies(rest):
        yield from ((each, 1) for each in loop(extent, extent - rest))
    elif rest:
        yield Index.of(extent - rest), rest


def negated(condition: Condition) -> Condition:
    return not condition if isinstance(condition, bool) else ~condition


def vectors(extent: int, lanes: int) -> Iterator[Index]:
    """Cover an axis with vectors; the last may be narrower."""
    for start, width in tiles(extent, lanes):
        yield vector_at(start, width)


def only_if(condition: Condition) -> Iterator[None]:
    """`for _ in only_if(c): ...` runs its body if `c` holds, and emits nothing if it cannot."""
    if isinstance(condition, bool):
        yield from [None] * condition
        return
    with scope.inside(scf.IfOp(condition.ir).then_block):
        yield
        scf.YieldOp([])


def choose(
    condition: Condition,
    like: Sequence[Val],
    then: Callable[[], Sequence[Val]],
    otherwise: Callable[[], Sequence[Val]],
) -> list[Val]:
    """Run one of two branches, each of which gives values of the types of `like`."""
    if isinstance(condition, bool):
        return list(then() if condition else otherwise())
    types = [register_type(each.dtype, each.lanes) for each in like]
    op = scf.IfOp(condition.ir, types, has_else=True)
    for block, branch in ((op.then_block, then), (op.else_block, otherwise)):
        with scope.inside(block):
            scf.YieldOp([new.splat(old.lanes).ir for old, new in zip(like, branch(), strict=True)])
    return list(map(Val.like, like, op.results))


@contextmanager
def while_loop(condition: Callable[[], Val]) -> Iterator[None]:
    """Repeat the body while the condition holds. Keep the loop's state in a `Cell`."""
    op = scf.WhileOp([], [])
    with scope.inside(op.before.blocks.append()):
        scf.ConditionOp(condition().ir, [])
    with scope.inside(op.after.blocks.append()):
        yield
        scf.YieldOp([])
