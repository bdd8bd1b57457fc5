"""Scalar expressions such as `relu(add(x0, x1))`: what elementwise ops and epilogues compute."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from convoy.dialect.errors import InvalidOp, require

MAX_TEXT = 4096
MAX_DEPTH = 64


@dataclass(frozen=True, eq=False)
class Expr:
    """Two expressions are equal when they print alike, which keeps `-0.0` and `nan` honest."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def parse(text: str) -> Expr:
        require(len(text) <= MAX_TEXT, f"an expression is over the limit of {MAX_TEXT} characters")
        try:
            return _from_syntax(ast.parse(text.strip(), mode="eval").body, depth=0)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InvalidOp(f"{text!r} is not an expression like relu(add(x0, x1))") from None

    def walk(self) -> Iterator[Expr]:
        yield self
        if isinstance(self, Call):
            for argument in self.arguments:
                yield from argument.walk()

    def substitute(self, arguments: Sequence[Expr]) -> Expr:
        """Put `arguments[i]` wherever `xi` stands."""
        if isinstance(self, Call):
            return Call(self.function, tuple(each.substitute(arguments) for each in self.arguments))
        return arguments[self.number] if isinstance(self, Arg) else self


@dataclass(frozen=True, eq=False)
class Arg(Expr):
    """The element of an operand. In an epilogue `x0` is the op's own result."""

    number: int

    def __str__(self) -> str:
        return f"x{self.number}"


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """A number, which takes the type of the arguments beside it."""

    value: float

    @staticmethod
    def of(number: float | np.generic) -> Const:
        if isinstance(number, np.float32):
            return Const(float(str(number)))  # The shortest text that gives the same float32.
        plain = np.asarray(number).item()
        return Const(int(plain) if isinstance(plain, bool) else plain)

    def __str__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False)
class Call(Expr):
    function: str
    arguments: tuple[Expr, ...]

    @functools.cached_property
    def _text(self) -> str:
        return f"{self.function}({', '.join(map(str, self.arguments))})"

    def __str__(self) -> str:
        return self._text


IDENTITY = Arg(0)


def call(function: str, *arguments: Expr | float | np.generic) -> Call:
    return Call(function, tuple(a if isinstance(a, Expr) else Const.of(a) for a in arguments))


def _from_syntax(node: ast.expr, depth: int) -> Expr:
    require(depth <= MAX_DEPTH, f"an expression is nested deeper than the limit of {MAX_DEPTH}")
    match node:
        case ast.Call(func=ast.Name(function), args=arguments, keywords=[]):
            return Call(function, tuple(_from_syntax(each, depth + 1) for each in arguments))
        case ast.Name("inf" | "nan" as name):
            return Const(float(name))
        case ast.Name(name) if re.fullmatch("x[0-9]", name):
            return Arg(int(name[1:]))
        case ast.Constant(int() | float() as number):
            return Const.of(number)
        case ast.UnaryOp(ast.USub(), operand):
            if isinstance(magnitude := _from_syntax(operand, depth + 1), Const):
                return Const(-magnitude.value)
    raise SyntaxError
