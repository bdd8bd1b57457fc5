"""The syntax of PTX: text to a module of functions, with every name resolved."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from convoy.simulator.errors import UnsupportedPtx

SPECIAL_REGISTERS = (
    *(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    "%laneid",
    "%warpid",
    *(f"%lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")),
)
"""In the order of `enum Special` in engine/engine.h."""


class Register(NamedTuple):
    name: str
    bits: int
    scope: int = 0
    """Tells apart the registers of one name in different functions and braces."""


@dataclass(frozen=True, eq=False)
class Variable:
    """A named range of memory. As an operand, it stands for its address."""

    name: str
    space: str
    size: int
    """Zero for an array with no length: the launch's dynamic shared memory."""
    alignment: int
    initial: bytes = b""


Scalar: TypeAlias = Register | Variable | int


class Address(NamedTuple):
    base: Scalar
    offset: int


class Label(NamedTuple):
    name: str


class Group(NamedTuple):
    """`{a, b}`, `(a, b)` or `a|b`."""

    members: tuple[Scalar, ...]


Operand: TypeAlias = Scalar | Address | Label | Group


class Guard(NamedTuple):
    predicate: Register
    negated: bool


class Instruction(NamedTuple):
    opcode: str
    operands: tuple[Operand, ...]
    guard: Guard | None
    text: str


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: dict[str, tuple[int, ...]]
    """Such as `maxntid`."""
    body: list[Instruction | Label] = field(default_factory=list)


@dataclass
class Module:
    chip: int = 0
    variables: list[Variable] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)


SINK = Register("_", 64)

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_STATEMENT = re.compile(
    r"""\s*(?: (?P<brace>[{}])
             | (?P<line>\.(?:version|target|address_size|loc|file)\b[^\n]*)
             | (?P<label>[\w$]+):(?!:)
             | (?:\.(?:visible|weak|extern)\s+)*
               (?: (?P<header>\.(?:entry|func)\b[^{;]*) | (?P<plain>[^;]*); )
             | (?P<garbage>\S.*) )""",
    re.X,
)
_HEADER = re.compile(r"\.(entry|func)\s*(?:\((.*?)\))?\s*([\w$]+)\s*(?:\((.*?)\))?(.*)", re.S)
_DECLARATION = re.compile(
    r"\.(?P<space>global|const|shared|local|param)\s+(?:\.align\s+(?P<align>\d+)\s+)?"
    r"\.[bsuf](?P<bits>\d+)\s+(?:\.ptr\s*(?:\.\w+\s+)?\.align\s+\d+\s+)?"
    r"(?P<name>[\w$]+)\s*(?P<extents>(?:\[\d*\])*)\s*(?:=\s*(?P<initial>.*))?",
    re.S,
)
_REGISTERS = re.compile(r"\.reg\s*\.(?:pred|[bsuf](8|16|32|64))\s+(.*)", re.S)
_INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.:]+)(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s]+")
_NUMBER = re.compile(r"0[fFdD]([0-9a-fA-F]{8,16})|(-?(?:0[xX][0-9a-fA-F]+|0|[1-9]\d*))U?")


def parse(text: str) -> Module:
    return _Parser(text).module()


def _number(text: str) -> int | None:
    """An integer, or the bits of a float."""
    match = _NUMBER.fullmatch(text)
    return match and (int(match[1], 16) if match[1] else int(match[2], 0))


def _variable(text: str) -> Variable:
    match = _DECLARATION.fullmatch(text.strip())
    if not match:
        raise UnsupportedPtx(f"the simulator does not know the declaration `{text.strip()}`")
    width = int(match["bits"]) // 8
    count = math.prod(int(extent or 0) for extent in re.findall(r"\[(\d*)\]", match["extents"]))
    initial = bytearray()
    for item in re.findall(r"[^\s,{}]+", match["initial"] or ""):
        if (value := _number(item)) is None:
            raise UnsupportedPtx(f"{match['name']} starts as `{item}`, which is not a number")
        initial += (value % 256**width).to_bytes(width, "little")
    alignment = int(match["align"] or width)
    return Variable(match["name"], match["space"], width * count, alignment, bytes(initial))


class _Parser:
    def __init__(self, text: str) -> None:
        self._statements = self._split(text)
        self._scopes = 0
        specials = {name: Register(name, 32) for name in SPECIAL_REGISTERS}
        self._names: ChainMap[str, Scalar] = ChainMap({**specials, "_": SINK, "WARP_SZ": 32})

    @staticmethod
    def _split(text: str) -> Iterator[tuple[str, str]]:
        for match in _STATEMENT.finditer(_COMMENT.sub("", text)):
            kind = match.lastgroup or ""
            if kind == "garbage":
                raise UnsupportedPtx(f"`{match[kind]}` is not a PTX statement")
            if match[kind] and not match[kind].startswith(".pragma"):
                yield kind, match[kind].strip()

    def module(self) -> Module:
        module = Module()
        function = None
        for kind, text in self._statements:
            if kind == "line":
                if target := re.match(r"\.target\s+sm_(\d+)", text):
                    module.chip = int(target[1])
            elif kind == "header":
                function = self._header(text)
            elif text == "{" and function:
                self._block(function, [*function.results, *function.parameters])
                module.functions[function.name] = function
            else:
                module.variables.append(variable := _variable(text))
                self._names[variable.name] = variable
        if not module.chip:
            raise UnsupportedPtx("the PTX has no .target")
        return module

    @staticmethod
    def _header(text: str) -> Function:
        match = _HEADER.fullmatch(text)
        if not match:
            raise UnsupportedPtx(f"`{text}` does not declare a function")
        kind, results, name, parameters, rest = match.groups("")
        directives = {
            directive: tuple(map(int, re.findall(r"\d+", values)))
            for directive, values in re.findall(r"\.(\w+)([^.]*)", rest)
        }
        outputs, inputs = (
            [_variable(item) for item in items.split(",") if item.strip()]
            for items in (results, parameters)
        )
        return Function(name, kind == "entry", outputs, inputs, directives)

    def _block(self, function: Function, parameters: list[Variable]) -> None:
        self._scopes += 1
        scope = self._scopes
        self._names = self._names.new_child({variable.name: variable for variable in parameters})
        for kind, text in self._statements:
            if text == "}":
                self._names = self._names.parents
                return
            if text == "{":
                self._block(function, [])
            elif kind == "label":
                function.body.append(Label(text))
            elif registers := _REGISTERS.fullmatch(text):
                self._declare(registers[2], int(registers[1] or 1), scope)
            elif text[0] != "." or text.startswith(".branchtargets"):
                function.body.append(self._instruction(text))
            elif kind != "line":
                variable = _variable(text)
                self._names[variable.name] = variable
        raise UnsupportedPtx(f"the body of {function.name} does not end")

    def _declare(self, names: str, bits: int, scope: int) -> None:
        for stem, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", names):
            for name in [f"{stem}{index}" for index in range(int(count))] if count else [stem]:
                self._names[name] = Register(name, bits, scope)

    def _instruction(self, text: str) -> Instruction:
        match = _INSTRUCTION.fullmatch(text)
        if not match:
            raise UnsupportedPtx(f"`{text}` is not an instruction")
        negated, predicate, opcode, rest = match.groups()
        guard = None
        if predicate:
            if not isinstance(register := self._scalar(predicate), Register):
                raise UnsupportedPtx(f"`{text}` is not guarded by a register")
            guard = Guard(register, bool(negated))
        return Instruction(opcode, tuple(map(self._operand, _OPERAND.findall(rest))), guard, text)

    def _operand(self, text: str) -> Operand:
        if text[0] in "{(" or "|" in text:
            return Group(tuple(map(self._scalar, re.findall(r"[^\s,|{}()]+", text))))
        if text[0] == "[":
            base, _, offset = text[1:-1].replace(" ", "").partition("+")
            if (displacement := _number(offset or "0")) is None:
                raise UnsupportedPtx(f"`{text}` is not an address")
            return Address(self._scalar(base), displacement)
        if text[0] in "%-0123456789" or text in self._names:
            return self._scalar(text)
        return Label(text)

    def _scalar(self, text: str) -> Scalar:
        for names in self._names.maps:
            if text in names:
                return names[text]
        if (value := _number(text)) is None:
            raise UnsupportedPtx(f"`{text}` is not declared, or is unknown to the simulator")
        return value
