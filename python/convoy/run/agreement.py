"""When two results count as the same: floats, quantised values, and lists of detections.

It needs only numpy, so that it also runs where there is no compiler.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from convoy.dialect.types import Array

# Two exact integer pipelines still round differently, and the layers magnify that.
MAX_STEPS, MAX_MEAN_STEPS = 10, 2
# Without scores to go by, a detection may trade places with its near neighbours only.
_MAX_BLIND_MOVE = 2
GAP_FACTOR = 3
"""An output may differ by this many times what rounding alone was seen to do to it."""
# An error beyond this share of an output's own size never passes, whatever may explain it.
_MAX_NOISE = 0.5


class Verdict(NamedTuple):
    agrees: bool
    detail: str


class Gap(NamedTuple):
    """The largest and the mean distance between two results.

    Between labels or rows of detections, a distance is 1 for each that differs.
    """

    worst: float
    mean: float


def wrong_outputs(verdicts: Mapping[str, Verdict]) -> list[str]:
    return [name for name, verdict in verdicts.items() if not verdict.agrees]


@dataclass(frozen=True)
class Criteria:
    tolerance: float = 1e-4
    """The error allowed to a float, as a share of the largest expected magnitude."""
    is_quantized: bool = False
    steps: Mapping[str, float] = field(default_factory=dict)
    """The quantisation step of each output that has a known one."""
    bounded_axes: Mapping[str, int] = field(default_factory=dict)
    gaps: Mapping[str, Gap] = field(default_factory=dict)
    """The model's sensitivity: how far rounding alone moves each output."""

    def compare_outputs(
        self, found: Mapping[str, Array], expected: Mapping[str, Array]
    ) -> dict[str, Verdict]:
        verdicts = {
            name: self.compare(found[name], array, name)
            if name in found
            else Verdict(False, "it is missing")
            for name, array in expected.items()
        }
        for names in self._lists(found, expected):
            if not all(verdicts[name].agrees for name in names) and (
                moved := _count_near_ties(*self._tables(names, found, expected))
            ):
                swapped = Verdict(True, f"{moved} rows with all but equal scores traded places")
                verdicts |= dict.fromkeys(names, swapped)
        for name, gap in self.gaps_between(found, expected).items() if self.gaps else ():
            if not verdicts[name].agrees and name in self.gaps:
                verdicts[name] = self._by_sensitivity(name, gap, expected[name], verdicts[name])
        return verdicts

    def gaps_between(
        self, found: Mapping[str, Array], expected: Mapping[str, Array]
    ) -> dict[str, Gap]:
        """For each output that can be compared at all."""
        gaps = {
            name: _gap(
                distances(found[name], array) if self._is_amount(array) else found[name] != array
            )
            for name, array in expected.items()
            if name in found and name not in self.bounded_axes
            if (found[name].shape, found[name].dtype) == (array.shape, array.dtype)
        }
        for names in self._lists(found, expected):
            ours, theirs, limits, _ = self._tables(names, found, expected)
            gaps |= dict.fromkeys(names, _gap(_unpaired_rows(ours, theirs, limits)))
        return gaps

    def _is_amount(self, array: Array) -> bool:
        return array.dtype.kind == "f" or bool(self._step(array, ""))

    def _by_sensitivity(self, name: str, gap: Gap, expected: Array, usual: Verdict) -> Verdict:
        own = Gap(*self.gaps[name])
        is_amount = self._is_amount(expected) and name not in self.bounded_axes
        largest = (_largest(expected) or 1) if is_amount else 1
        floor = self.tolerance * largest if is_amount else 0
        limit = Gap(*(max(GAP_FACTOR * each, floor) for each in own))
        size = _gap(np.abs(expected[np.isfinite(expected)], dtype=np.float64)).mean
        # What rounding never moved gets no allowance. A list in the wrong order has no gap.
        agrees = own.worst > 0 and gap.worst <= limit.worst and gap.mean <= limit.mean
        if agrees and gap.mean > _MAX_NOISE * (size if is_amount else 1):
            advice = "try another input, or end the model earlier with --outputs"
            return Verdict(False, f"{usual.detail}; rounding alone drowns it: {advice}")
        if not is_amount:
            unit = "rows" if name in self.bounded_axes else "values"
            ours = f"{gap.mean:.2%} of the {unit}" if gap.mean or agrees else usual.detail
            return Verdict(agrees, f"{ours}; its sensitivity is {own.mean:.2%} of the {unit}")
        ours, its = (
            f"{each.worst / largest:.1e} at most and {each.mean / largest:.1e} on average"
            for each in (gap, own)
        )
        return Verdict(agrees, f"{ours}, of the largest value; its sensitivity is {its}")

    def compare(self, found: Array, expected: Array, name: str = "") -> Verdict:
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            shapes = (f"{each.dtype}{list(each.shape)}" for each in (found, expected))
            return Verdict(False, "it is {}, not {}".format(*shapes))
        step = self._step(expected, name)
        if expected.dtype.kind != "f" and not step:
            wrong = np.count_nonzero(found != expected)
            return Verdict(not wrong, f"{wrong} of {found.size} values" if wrong else "none")
        worst, mean = _gap(distances(found, expected))
        if step:
            worst, mean = worst / step, mean / step
            return Verdict(
                worst <= MAX_STEPS + 0.01 and mean <= MAX_MEAN_STEPS,
                f"{worst:.1f} quantisation steps, {mean:.2f} on average "
                f"(limits {MAX_STEPS} and {MAX_MEAN_STEPS})",
            )
        share = worst / (_largest(expected) or 1)
        detail = f"{share:.1e} of the largest value (limit {self.tolerance:.0e})"
        return Verdict(share <= self.tolerance, detail)

    def _step(self, expected: Array, name: str) -> float:
        """The size of a quantisation step, or 0 for an array that has none."""
        if not self.is_quantized:
            return 0
        if expected.dtype.kind == "f":
            return self.steps.get(name, _largest(expected) / 255)
        return int(expected.dtype.kind in "iu" and expected.dtype.itemsize <= 2)

    def _lists(self, found: Mapping[str, Array], expected: Mapping[str, Array]) -> list[list[str]]:
        """The bounded outputs, in groups that are columns of one list of detections."""
        lists: dict[tuple[int, int], list[str]] = {}
        for name, axis in self.bounded_axes.items():
            if name in found and name in expected:
                ours, theirs = (np.moveaxis(each[name], axis, 0) for each in (found, expected))
                if (ours.shape[1:], ours.dtype) == (theirs.shape[1:], theirs.dtype):
                    lists.setdefault((len(ours), len(theirs)), []).append(name)
        return list(lists.values())

    def _tables(
        self, names: Sequence[str], found: Mapping[str, Array], expected: Mapping[str, Array]
    ) -> tuple[Array, Array, Array, Array]:
        """Both lists as rows, each column's limit, and whether the column is of floats."""

        def rows(arrays: Mapping[str, Array]) -> list[Array]:
            moved = (np.moveaxis(arrays[name], self.bounded_axes[name], 0) for name in names)
            return [each.reshape(len(each), math.prod(each.shape[1:])) for each in moved]

        limits, is_float = [], []
        for name, block in zip(names, rows(expected), strict=True):
            floats = block.dtype.kind == "f"
            limit = MAX_STEPS * self._step(block, name) or self.tolerance * _largest(block) * floats
            limits += [limit] * block.shape[1]
            is_float += [floats] * block.shape[1]
        ours, theirs = (np.hstack(rows(each), dtype=np.float64) for each in (found, expected))
        return ours, theirs, np.array(limits), np.array(is_float)


def _gap(errors: Array) -> Gap:
    return Gap(float(errors.max(initial=0)), float(errors.sum()) / max(errors.size, 1))


def _unpaired_rows(found: Array, expected: Array, limits: Array) -> Array:
    """For each row of either list, whether the other list lacks it."""
    is_left, lacking = np.ones(len(found), bool), []
    for row in expected:
        equal = np.flatnonzero(is_left & (distances(found, row) <= limits).all(1))
        is_left[equal[:1]] = False
        lacking.append(not len(equal))
    return np.array([*is_left, *lacking], bool)


def _count_near_ties(found: Array, expected: Array, limits: Array, is_float: Array) -> int:
    """How many rows moved, if near-ties in score explain every difference; otherwise 0."""
    if len(found) != len(expected):
        return 0
    moved = np.flatnonzero((distances(found, expected) > limits).any(1))
    unused, moves, unmatched = list(moved), [0], []
    for row in moved:
        equal = np.flatnonzero((distances(found[unused], expected[row]) <= limits).all(1))
        if len(equal):
            moves.append(abs(int(unused.pop(equal[0]) - row)))
        else:
            unmatched.append(row)
    if not is_float.any():
        return len(moved) * (not unmatched and max(moves) <= _MAX_BLIND_MOVE)
    # Scores are a column that no swap changes. Unlike labels, they are not all whole numbers.
    steady = (distances(found, expected) <= limits).all(0)
    for column in np.flatnonzero(is_float & steady & (expected != np.round(expected)).any(0)):
        scores = expected[:, column]
        # A row may give way to a stranger only at the cut, where the worst scores tie.
        at_cut = (scores[unmatched] - scores.min() <= limits[column]).all()
        if at_cut and not _has_near_twin(found[unused], expected[unmatched], limits):
            return len(moved)
    return 0


def _has_near_twin(found: Array, expected: Array, limits: Array) -> bool:
    """Whether some row is an expected one with a single wrong value, and so is no stranger."""
    return any(((distances(found, row) > limits).sum(1) <= 1).any() for row in expected)


def distances(found: Array, expected: Array) -> Array:
    """They are 0 between like NaNs or infinities, and infinite between unlike."""
    with np.errstate(invalid="ignore"):
        distance = np.abs(found.astype(np.float64) - expected)
    alike = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(alike, 0, np.where(np.isnan(distance), np.inf, distance))


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(np.float64)).max(initial=0))
