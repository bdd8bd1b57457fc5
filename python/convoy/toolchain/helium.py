"""Keeps LLVM 22 from two rewrites of Helium's float vectors that it gets wrong.

It swaps a comparison whose left side is the same in all lanes, although Helium's "less" holds for
NaN and its "greater" does not. And it joins a conversion with a factor that is a power of two, into
an instruction that it then cannot always encode. A fence hides the operands, and is no instruction.
"""

import itertools
import re

_VECTOR = r"<\d+ x float>"
_OPERAND = r"%[\w.]+|<[^>]*>|splat \([^)]*\)|\w+"
_COMPARISON = re.compile(rf"^(.* = fcmp [a-z ]+) ({_VECTOR}) ({_OPERAND}), ({_OPERAND})", re.M)
_TO_INTEGERS = re.compile(rf"^(.* = fpto[su]i) ({_VECTOR}) ({_OPERAND})", re.M)
_TO_FLOATS = re.compile(rf"^( *%[\w.]+) = ([su]itofp .* to ({_VECTOR}))$", re.M)


def with_fences(module: str) -> str:
    """For LLVM IR that `opt` has printed."""
    names = (f"%fenced.{number}" for number in itertools.count())

    def fence(result: str, vector: str, operand: str) -> str:
        return f"{result} = call {vector} @llvm.arithmetic.fence({vector} {operand})"

    def before(found: re.Match[str]) -> str:
        start, vector, *operands = found.groups()
        fenced = [next(names) for _ in operands]
        lines = (fence(name, vector, each) for name, each in zip(fenced, operands, strict=True))
        return "\n".join([*lines, f"{start} {vector} {', '.join(fenced)}"])

    def after(found: re.Match[str]) -> str:
        (result, conversion, vector), name = found.groups(), next(names)
        return f"{name} = {conversion}\n{fence(result, vector, name)}"

    return _TO_FLOATS.sub(after, _TO_INTEGERS.sub(before, _COMPARISON.sub(before, module)))
