"""NMS within one class of one image, by one block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convoy.dialect.expr import Expr
from convoy.dialect.ops import Nms
from convoy.dialect.types import F32, I32, I64, ceil_div
from convoy.lowering.emit.control import accumulate, loop, only_if, while_loop
from convoy.lowering.emit.floats import is_nan
from convoy.lowering.emit.functions import emit_expr
from convoy.lowering.emit.index import Index, vector_at
from convoy.lowering.emit.memory import Cell, Tensor
from convoy.lowering.emit.value import Val, constant, larger, select, smaller
from convoy.lowering.gpu.module import GpuKernel
from convoy.lowering.gpu.sort import ascending_key, place_of, record, sort_global
from convoy.lowering.gpu.threads import combine_across, exclusive_scan
from convoy.lowering.placement import Placement

_CORNERS = vector_at(0, 4)


class Class(NamedTuple):
    """The memory of one class."""

    boxes: Tensor
    scores: Tensor
    records: Tensor
    """First the candidates, and in the end the kept boxes: their scores and numbers, best first."""
    kept_corners: Tensor


def suppress(kernel: GpuKernel, placement: Placement, op: Nms, memory: Class) -> Val:
    """Leave the kept boxes at the start of the records, and give their number."""
    iou, least, limit = (
        None if each is None else kernel.tensor(placement[each])[()]
        for each in (op.iou_threshold, op.score_threshold, op.limit)
    )
    assert iou is not None
    most = constant(op.class_capacity, I64)
    most = most if limit is None else larger(smaller(limit, most), 0)
    count = _collect_candidates(kernel, memory, least)
    sort_global(kernel, memory.records, count)
    return _keep_best(kernel, op, memory, count, iou, most.to(I32))


def _collect_candidates(kernel: GpuKernel, memory: Class, least: Val | None) -> Index:
    """Few boxes pass the threshold as a rule, so it comes before the sort."""
    (boxes,), threads = memory.scores.shape, kernel.thread_count
    trips = ceil_div(boxes, threads)

    def look_at(trip: Index) -> tuple[Index, Val, Val]:
        box = trip * threads + kernel.thread
        score = memory.scores[box.at_most(boxes - 1),]
        passes = ~is_nan(score) if least is None else score > least
        return box, score, passes & box.below(boxes)

    (own,) = accumulate(trips, [constant(0, I32)], lambda t, n: [n[0] + look_at(t)[2].to(I32)])
    before, total = exclusive_scan(kernel, own)
    place = Cell(before)
    for trip in loop(trips):
        box, score, passes = look_at(trip)
        for _ in only_if(passes):
            (entry,) = record(~ascending_key(score), box.value())
            memory.records[Index.from_value(place.value, 0, boxes - 1),] = entry
            place.value += 1
    return Index.from_value(total, 0, boxes)


def _keep_best(kernel: GpuKernel, op: Nms, memory: Class, count: Index, iou: Val, most: Val) -> Val:
    """The candidates come a block's worth at a time, so those after the last keeper cost nothing.

    Each thread first tests its own against the boxes kept so far. Then the best one left is kept,
    and the others test against it, until none is left.
    """
    (boxes,), threads, thread = memory.scores.shape, kernel.thread_count, kernel.thread
    number, total = thread.value().to(I32), count.value().to(I32)
    in_hand = kernel.shared((threads, 4), F32)
    kept, first = Cell(constant(0, I32)), Cell(constant(0, I32))
    with while_loop(lambda: (first.value < total) & (kept.value < most)):
        place = first.value + number
        entry = memory.records[Index.from_value(smaller(place, total - 1), 0, boxes - 1),]
        own = _corners(op, memory.boxes[place_of(entry, boxes), _CORNERS])
        in_hand[thread, _CORNERS] = own
        is_left = Cell(place < total)
        for earlier in loop(Index.from_value(kept.value, 0, op.class_capacity)):
            is_left.value &= ~_overlaps(own, memory.kept_corners[earlier, _CORNERS], iou)
        best = Cell(_first_thread(kernel, is_left.value))
        with while_loop(lambda: (best.value < threads) & (kept.value < most)):
            is_best = number.compare("eq", best.value)
            for _ in only_if(is_best):
                slot = Index.from_value(kept.value, 0, op.class_capacity - 1)
                memory.records[slot,], memory.kept_corners[slot, _CORNERS] = entry, own
            other = in_hand[Index.from_value(best.value, 0, threads - 1), _CORNERS]
            is_left.value &= ~(is_best | _overlaps(own, other, iou))
            kept.value += 1
            best.value = _first_thread(kernel, is_left.value)
        first.value += threads
    return kept.value


def _first_thread(kernel: GpuKernel, condition: Val) -> Val:
    """The thread count if there is none. It is also a barrier."""

    def earlier(a: Sequence[Val], b: Sequence[Val]) -> list[Val]:
        return [smaller(a[0], b[0])]

    number = select(condition, kernel.thread.value().to(I32), kernel.thread_count)
    return combine_across(kernel, [number], earlier, kernel.thread_count)[0]


def _corners(op: Nms, box: Val) -> Val:
    """The low corner, and then the high one."""
    first, second = box.shuffle((0, 1)), box.shuffle((2, 3))
    if op.center_point_box:
        low, high = first - second * 0.5, first + second * 0.5
    else:
        low, high = (emit_expr(Expr.parse(f"{f}(x0, x1)"), (first, second)) for f in ("min", "max"))
    return low.shuffle(range(4), high)


def _overlaps(a: Val, b: Val, threshold: Val) -> Val:
    """A box with a NaN has a NaN area, so it overlaps nothing."""

    def area(sides: Val) -> Val:
        return sides.lane(0) * sides.lane(1)

    (a_low, a_high), (b_low, b_high) = ((x.shuffle((0, 1)), x.shuffle((2, 3))) for x in (a, b))
    sides = smaller(a_high, b_high) - larger(a_low, b_low)
    union = area(a_high - a_low) + area(b_high - b_low) - area(sides)
    return (sides.lane(0) > 0) & (sides.lane(1) > 0) & (area(sides) / union > threshold)
