"""Turns a PTX instruction into an operation of the engine: a handler and its operands."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from convoy.simulator.errors import UnsupportedPtx
from convoy.simulator.handlers import Form, Type, find_form
from convoy.simulator.ptx import SINK, Address, Group, Instruction, Label, Operand, Register, Scalar

_CARRY = Register("carry", 1)
_ALL_LANES = 0xFFFFFFFF


class Flow(IntEnum):
    """As in engine/engine.h."""

    STEP = 0
    COLLECTIVE = 1
    BARRIER = 2
    BRANCH = 3
    EXIT = 4


class Slot(NamedTuple):
    """An operand as a handler sees it: a value for each lane, 32 or 64 bits wide."""

    value: Scalar
    lane_bits: int


class Translation(NamedTuple):
    """A handler that is generated from the table of semantics."""

    form: Form
    lane_bits: tuple[int, ...]


class Operation(NamedTuple):
    handler: str | Translation
    """A string names a function of the engine."""
    results: Sequence[Slot] = ()
    operands: Sequence[Slot] = ()
    """A collective's last operand is the mask of the lanes that take part."""
    modes: Sequence[int] = ()
    """What the handler needs to know of the opcode; its comment in the engine lists them."""
    offset: int = 0
    flow: Flow = Flow.STEP
    shared_store_bytes: int = 0


_Decoder: TypeAlias = Callable[[re.Match[str], Sequence[Operand]], Operation]
_DECODERS: list[tuple[str, _Decoder]] = []


def decode(instruction: Instruction) -> Operation:
    try:
        if found := _find_decoder(instruction.opcode):
            return found[1](found[0], instruction.operands)
        return _arithmetic(instruction.opcode, instruction.operands)
    except ValueError:
        text = " ".join(instruction.text.split())
        raise UnsupportedPtx(f"the simulator does not know the instruction `{text}`") from None


@functools.cache
def _find_decoder(opcode: str) -> tuple[re.Match[str], _Decoder] | None:
    for pattern, decoder in _DECODERS:
        if match := re.fullmatch(pattern, opcode):
            return match, decoder
    return None


def _decodes(pattern: str) -> Callable[[_Decoder], _Decoder]:
    """Register a decoder. It raises ValueError for operands that do not fit."""

    def register(decoder: _Decoder) -> _Decoder:
        _DECODERS.append((pattern, decoder))
        return decoder

    return register


def _scalars(*operands: Operand) -> list[Scalar]:
    scalars: list[Scalar] = []
    for operand in operands:
        if isinstance(operand, Address | Label):
            raise ValueError(operand)
        scalars += operand.members if isinstance(operand, Group) else [operand]
    return scalars


def slot(value: Scalar, bits: int = 32) -> Slot:
    if isinstance(value, Register):
        if value.bits < bits and bits > 32:
            raise ValueError(value)
        bits = bits if value is SINK else value.bits
    return Slot(value, 64 if bits > 32 else 32)


def _slots(*operands: Operand, bits: int = 32, count: int | None = None) -> list[Slot]:
    slots = [slot(scalar, bits) for scalar in _scalars(*operands)]
    if count not in (None, len(slots)):
        raise ValueError(operands)
    return slots


def _address(operand: Operand) -> tuple[Slot, int]:
    if not isinstance(operand, Address):
        raise ValueError(operand)
    base = operand.base
    return slot(base, base.bits if isinstance(base, Register) else 64), operand.offset


def _arithmetic(opcode: str, arguments: Sequence[Operand]) -> Operation:
    destination, *sources = arguments
    results, operands = _scalars(destination), _scalars(*sources)
    if (form := find_form(opcode, len(results), len(operands))) is None:
        raise ValueError(opcode)
    count = form.result_count
    scalars = results + [_CARRY] * (count - len(results)) + operands + [_CARRY]
    slots = [slot(scalar, type_.bits) for scalar, type_ in zip(scalars, form.types, strict=False)]
    handler = Translation(form, tuple([each.lane_bits for each in slots]))
    return Operation(handler, slots[:count], slots[count:])


# These choices are numbered like the enums of the same name in the engine.
_SPACES = {None: 0, "global": 1, "const": 1, "shared": 2, "local": 3, "param": 3}
_ATOMICS = ("add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec")
_NUMBERS = ("u", "s", "f")
_SHUFFLES = ("up", "down", "bfly", "idx")
_VOTES = ("all", "any", "uni", "ballot")
_ELEMENTS = ("s8", "u8", "f16", "bf16", "tf32")

_ORDER = r"(\.(weak|volatile|relaxed|acquire|release|acq_rel|cta|gpu|sys))*"
_SPACE = r"(\.(?P<space>global|const|shared|local|param)(::cta|::func|::entry)?)?"
_CACHING = r"(\.(nc|ca|cg|cs|lu|cv|wb|wt|L1::\w+|L2::(64|128|256)B))*"
_DATA = r"(\.v(?P<count>[24]))?\.(?P<type>[bsu](8|16|32|64)|f32|f64)"


@_decodes(rf"(?P<name>ldu?|st){_ORDER}{_SPACE}{_CACHING}{_DATA}")
def _load_or_store(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    is_store = opcode["name"] == "st"
    place, data = operands if is_store else operands[::-1]
    (base, offset), type_ = _address(place), Type.parse(opcode["type"])
    values = _slots(data, bits=type_.bits, count=int(opcode["count"] or 1))
    (lane_bits,) = {value.lane_bits for value in values}
    space, size = _SPACES[opcode["space"]], type_.bits // 8
    modes = (space, base.lane_bits, size, len(values), lane_bits, type_.kind == "s")
    if not is_store:
        return Operation("load", values, [base], modes, offset)
    stored = size * len(values) if opcode["space"] in (None, "shared") else 0
    return Operation("store", [], [*values, base], modes, offset, shared_store_bytes=stored)


@_decodes(
    rf"(?P<name>atom|red){_ORDER}{_SPACE}{_ORDER}\.(?P<operator>{'|'.join(_ATOMICS)})"
    r"(\.noftz)?\.(?P<type>[bsuf](16|32|64))"
)
def _atomic(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    result, place, *sources = operands if opcode["name"] == "atom" else (SINK, *operands)
    (base, offset), (kind, bits, _) = _address(place), Type.parse(opcode["type"])
    if kind == "f" and opcode["operator"] != "add":
        raise ValueError(opcode)
    values = _slots(*sources, bits=bits, count=2 if opcode["operator"] == "cas" else 1)
    operator = _ATOMICS.index(opcode["operator"])
    modes = (_SPACES[opcode["space"]], base.lane_bits, bits // 8, operator, _NUMBERS.index(kind))
    results, inputs = _slots(result, bits=bits, count=1), [base, values[0], values[-1]]
    return Operation("atomic", results, inputs, modes, offset, shared_store_bytes=bits // 8)


@_decodes(r"cp\.async\.(?P<cache>ca|cg)\.shared(::cta)?\.global(\.L2::(64|128|256)B)?")
def _copy(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    to, source, size, *valid = operands
    if not isinstance(size, int) or size not in ((16,) if opcode["cache"] == "cg" else (4, 8, 16)):
        raise ValueError(size)
    (to_base, to_offset), (source_base, source_offset) = _address(to), _address(source)
    (limit,) = _slots(*valid or [size])
    ignores = isinstance(limit.value, Register) and limit.value.bits == 1
    inputs = [to_base, source_base, slot(source_offset, 64), limit]
    modes = (_SPACES["shared"], to_base.lane_bits, size, ignores)
    return Operation("start_copy", [], inputs, modes, to_offset, shared_store_bytes=size)


@_decodes(r"cp\.async\.(?P<name>commit_group|wait_all)|(?P<trap>trap)")
def _without_operands(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    return Operation(opcode["name"] or "trap", [], _slots(*operands, count=0))


@_decodes(r"cp\.async\.wait_group")
def _wait_group(_: re.Match[str], operands: Sequence[Operand]) -> Operation:
    return Operation("wait_group", [], _slots(*operands, count=1))


@_decodes(r"membar\.(cta|gl|sys)|fence(\.sc|\.acq_rel)?\.(cta|gpu|sys)|prefetch\.global\.L[12]")
def _no_effect(_: re.Match[str], operands: Sequence[Operand]) -> Operation:
    return Operation("nothing")


@_decodes(r"(bar|barrier)(\.cta)?\.sync(\.aligned)?")
def _barrier(_: re.Match[str], operands: Sequence[Operand]) -> Operation:
    return Operation("nothing", [], _slots(*operands, count=1), flow=Flow.BARRIER)


def _collective(
    handler: str, results: Sequence[Slot], operands: Sequence[Slot], *modes: int
) -> Operation:
    return Operation(handler, results, operands, modes, flow=Flow.COLLECTIVE)


@_decodes(r"bar\.warp\.sync")
def _warp_barrier(_: re.Match[str], operands: Sequence[Operand]) -> Operation:
    return _collective("sync_warp", [], _slots(*operands, count=1))


@_decodes(r"activemask\.b32")
def _active_mask(_: re.Match[str], operands: Sequence[Operand]) -> Operation:
    return Operation("active_mask", _slots(*operands, count=1))


@_decodes(rf"shfl\.sync\.(?P<mode>{'|'.join(_SHUFFLES)})\.b32")
def _shuffle(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    result, *sources = operands
    results = _slots(result, SINK)[:2]
    return _collective(
        "shuffle", results, _slots(*sources, count=4), _SHUFFLES.index(opcode["mode"])
    )


@_decodes(rf"vote\.sync\.(?P<mode>{'|'.join(_VOTES)})\.(pred|b32)")
def _vote(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    result, *sources = _slots(*operands, count=3)
    return _collective("vote", [result], sources, _VOTES.index(opcode["mode"]))


@_decodes(r"match\.any\.sync\.b32")
def _match(_: re.Match[str], operands: Sequence[Operand]) -> Operation:
    result, *sources = _slots(*operands, count=3)
    return _collective("match_any", [result], sources)


@_decodes(r"redux\.sync\.(?P<operator>add|min|max|and|or|xor)\.(?P<kind>[bsu])32")
def _reduce(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    result, *sources = _slots(*operands, count=3)
    operator = _ATOMICS.index(opcode["operator"])
    return _collective("reduce", [result], sources, operator, opcode["kind"] == "s")


@_decodes(
    r"ldmatrix\.sync\.aligned\.m8n8\.x(?P<count>[124])(?P<transposed>\.trans)?"
    r"(\.(?P<space>shared)(::cta)?)?\.b16"
)
def _load_matrix(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    result, place = operands
    (base, offset), count = _address(place), int(opcode["count"])
    modes = (_SPACES[opcode["space"]], base.lane_bits, count, bool(opcode["transposed"]))
    inputs = [base, slot(_ALL_LANES)]
    return Operation(
        "load_matrix", _slots(result, count=count), inputs, modes, offset, Flow.COLLECTIVE
    )


_MMA = r"mma\.sync\.aligned\.m(?P<m>8|16)n8k(?P<k>\d+)\.row\.col"
_MMA_WORDS = {(8, 4), (16, 4), (16, 8)}
"""The rows of A, and the 32-bit words in each, that the instruction comes in."""


@_decodes(rf"{_MMA}(?P<saturates>\.satfinite)?\.(?P<c>s32)\.(?P<a>[su]8)\.(?P<b>[su]8)\.s32")
@_decodes(rf"{_MMA}(?P<saturates>)\.(?P<c>f16)\.(?P<a>f16)\.(?P<b>f16)\.f16")
@_decodes(rf"{_MMA}(?P<saturates>)\.(?P<c>f32)\.(?P<a>b?f16|tf32)\.(?P<b>(?P=a))\.f32")
def _multiply_matrices(opcode: re.Match[str], operands: Sequence[Operand]) -> Operation:
    d, a, b, c = operands
    rows, words = int(opcode["m"]), int(opcode["k"]) * Type.parse(opcode["a"]).bits // 32
    if (rows, words) not in _MMA_WORDS or (rows == 8 and opcode["c"] != "s32"):
        raise ValueError(opcode)
    halves = opcode["c"] == "f16"
    sums = rows // (8 if halves else 4)
    inputs = [
        *_slots(a, count=rows * words // 32),
        *_slots(b, count=words // 4),
        *_slots(c, count=sums),
        slot(_ALL_LANES),
    ]
    elements = (_ELEMENTS.index(opcode[name]) for name in "ab")
    modes = (rows, words, *elements, halves, bool(opcode["saturates"]))
    return _collective("multiply_matrices", _slots(d, count=sums), inputs, *modes)
