"""Sizes as the IR spells them: `n, 16*h + 1 | h=1:48@20 n=1:8@1`.

After the bar, each symbol has its least, its largest and its typical value. So a type or an
attribute means the same wherever it stands.
"""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence

from convoy.dialect.errors import InvalidOp, require
from convoy.dialect.extent import Symbol, maximum, minimum, symbols_of

_MAX_TEXT = 20_000
_SYMBOL = re.compile(r"(\w+)=(\d{1,10}):(\d{1,10})@(\d{1,10})", re.ASCII)
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def spelled(sizes: Sequence[int]) -> str:
    symbols = sorted(symbols_of(sizes), key=lambda each: each.text)
    require(len({each.text for each in symbols}) == len(symbols), "has two symbols of one name")
    ranges = " ".join(f"{each.text}={each.low}:{each.high}@{each.typical}" for each in symbols)
    return f"{', '.join(map(str, sizes))} | {ranges}"


@functools.lru_cache(maxsize=4096)
def parse_sizes(text: str) -> tuple[int, ...]:
    require(len(text) <= _MAX_TEXT, f"has sizes longer than the limit of {_MAX_TEXT} characters")
    formulas, _, ranges = text.partition("|")
    symbols = {}
    try:
        for each in ranges.split():
            if not (found := _SYMBOL.fullmatch(each)):
                raise ValueError(each)
            symbols[found[1]] = Symbol(found[1], *map(int, found.groups()[1:])).extent
        listed = ast.parse(f"[{formulas}]", mode="eval").body
        return tuple(_size(each, symbols) for each in getattr(listed, "elts", [listed]))
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        raise InvalidOp(f"cannot read the sizes {text!r}") from None


def _size(node: ast.expr, symbols: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(value=int(number)) if abs(number) < 2**63:
            return number
        case ast.Name(id=name) if name in symbols:
            return symbols[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_size(operand, symbols)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_size(left, symbols), _size(right, symbols))
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[left, right]):
            extreme = minimum if name == "min" else maximum
            return extreme(_size(left, symbols), _size(right, symbols))
    raise ValueError(node)
