"""Errors at their line of the input, and the `// expected-error` comments that foretell them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from convoy.dialect.errors import ConvoyError
from convoy.dialect.op import layer_name
from convoy.dialect.verifier import LocatedError

_EXPECTED = re.compile(
    r"expected-error(?P<regex>-re)?\s*(?:@(?P<where>[+-]\d+|above|below|unknown))?"
    r"\s*\{\{(?P<text>.*)\}\}"
)


@dataclass(frozen=True)
class Diagnostic:
    message: str
    line: int | None = None
    column: int = 1

    def describe(self, filename: str) -> str:
        place = filename if self.line is None else f"{filename}:{self.line}:{self.column}"
        return f"{place}: error: {self.message}"


def locate(error: ConvoyError, text: str) -> Diagnostic:
    """An op whose location is a layer's name is placed on the first line that bears the name."""
    if not isinstance(error, LocatedError):
        return Diagnostic(str(error))
    location = error.location
    if location.is_a_file():
        return Diagnostic(error.cause, location.start_line, location.start_col)
    at = text.find(f'loc("{layer_name(location)}")')
    return Diagnostic(str(error), text.count("\n", 0, at) + 1 if at >= 0 else None)


def mismatches(text: str, produced: Diagnostic | None) -> list[Diagnostic]:
    """How the error that the input gave, if any, departs from those that it expects."""
    lines = text.split("\n")
    problems = []
    for number, line in enumerate(lines, 1):
        if not (expected := _EXPECTED.search(line)):
            continue
        target = _target_line(lines, number, expected["where"])
        # An error about the whole module has no line, and meets an expectation anywhere.
        if produced and produced.line in (target, None) and _matches(expected, produced.message):
            produced = None
        else:
            message = f'expected error "{expected["text"]}" was not produced'
            problems.append(Diagnostic(message, number, expected.start() + 1))
    if produced:
        message = f"unexpected error: {produced.message}"
        problems.insert(0, Diagnostic(message, produced.line, produced.column))
    return problems


def _target_line(lines: list[str], number: int, where: str | None) -> int | None:
    if where == "unknown":
        return None
    if where not in ("above", "below"):
        return number + int(where or 0)
    candidates = range(number - 1, 0, -1) if where == "above" else range(number + 1, len(lines) + 1)
    return next((each for each in candidates if not _EXPECTED.search(lines[each - 1])), None)


def _matches(expected: re.Match[str], message: str) -> bool:
    if not expected["regex"]:
        return expected["text"] in message
    parts = re.split(r"\{\{(.*?)\}\}", expected["text"])
    pattern = "".join(f"(?:{part})" if at % 2 else re.escape(part) for at, part in enumerate(parts))
    try:
        return re.search(pattern, message) is not None
    except re.error as error:
        raise ConvoyError(f"cannot read the expected error {expected['text']!r}: {error}") from None
