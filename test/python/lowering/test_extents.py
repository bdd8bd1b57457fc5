"""Symbolic sizes agree with the numbers that they stand for."""

import itertools
import operator
import random

import numpy as np
import pytest

from convoy.dialect.errors import InvalidOp
from convoy.dialect.extent import (
    Symbol,
    Varies,
    bounds,
    least,
    maximum,
    minimum,
    typical,
    value_at,
)
from convoy.dialect.extent_text import parse_sizes, spelled
from convoy.dialect.graph import Graph
from convoy.dialect.types import F32, TensorType, ceil_div

H, W = Symbol("h", 1, 13, 5), Symbol("w", 2, 9, 4)
h, w = H.extent, W.extent
POINTS = [{H: a, W: b} for a, b in itertools.product(range(1, 14), range(2, 10))]
FUNCTIONS = [
    *[(each, each) for each in (operator.add, operator.sub, operator.mul)],
    *[(each, each) for each in (operator.floordiv, operator.mod, ceil_div)],
    (minimum, min),
    (maximum, max),
]


def drawn(rng, depth):
    """A size, and its value at each of the points."""
    if depth == 0:
        leaf = rng.choice([h, w, h, w, rng.randint(-3, 8)])
        return leaf, [value_at(leaf, point) for point in POINTS]
    (a, first), (b, second) = drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(FUNCTIONS[:3] + FUNCTIONS[6:] if least(b) < 1 else FUNCTIONS)
    return symbolic(a, b), list(map(plain, first, second))


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_bounds_and_text_agree_with_numbers(seed):
    rng = random.Random(seed)
    for _ in range(60):
        size, expected = drawn(rng, 4)
        assert [value_at(size, point) for point in POINTS] == expected, size
        low, high = bounds(size)
        assert low <= min(expected) and max(expected) <= high, size
        assert typical(size) == value_at(size, {H: 5, W: 4})
        (again,) = parse_sizes(spelled([size]))
        assert [value_at(again, point) for point in POINTS] == expected, size


def test_what_networks_do_to_sizes_simplifies():
    assert str((32 * h + 2 - 3) // 2 + 1) == "16*h"
    assert str(ceil_div(ceil_div(h, 2), 2)) == "(h + 3) // 4"
    assert (h + 1) // 2 + h // 2 == h
    assert (h + 1) * (w + 2) * 6 // ((w + 2) * 3) == 2 * h + 2
    assert type(h * w - w * h) is int
    assert bounds(h * w - h - w + 1) == (0, 96)
    assert np.int64(3) * h == h * 3
    assert 2 * (h // 2) != h


@pytest.mark.parametrize(
    "use", [range, int, float, np.zeros, lambda size: size < 7, lambda size: min(size, w)]
)
def test_asking_for_one_number_is_refused(use):
    with pytest.raises(Varies, match="h from 1 to 13"):
        use(h)


def test_a_type_carries_its_sizes():
    described = TensorType.of((1, 16 * h, 3, (w + 1) // 2), F32)
    with Graph.create():
        written = described.to_mlir()
        assert str(written) == 'tensor<1x?x3x?xf32, "16*h, (w + 1) // 2 | h=1:13@5 w=2:9@4">'
        assert TensorType.from_mlir(written) == described


@pytest.mark.parametrize("text", ["h | w=1:2@1", "h ** 2 | h=1:2@1", "h // 0 | h=1:2@1", "h | h=1"])
def test_bad_text_is_refused(text):
    with pytest.raises(InvalidOp, match="cannot read the sizes"):
        parse_sizes(text)


def test_a_formula_that_would_explode_is_refused():
    names = "abcdefgh"
    formula = "*".join([f"({'+'.join(names)})"] * 50)
    with pytest.raises(InvalidOp, match="too deep"):
        parse_sizes(f"{formula} | {' '.join(f'{each}=1:9@2' for each in names)}")
