"""Per-layer settings, by name or glob, from a mapping or a TOML file."""

from __future__ import annotations

import difflib
import fnmatch
import numbers
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from convoy.dialect.errors import ConvoyError
from convoy.dialect.graph import Graph
from convoy.dialect.op import Op
from convoy.dialect.ops import SeparableConv
from convoy.dialect.ops.linear import Linear
from convoy.dialect.schedule import UNSCHEDULED, Schedule
from convoy.dialect.side_tables import note
from convoy.dialect.types import Value
from convoy.passes.driver import graph_pass, pattern, rewrite
from convoy.passes.separable import HALVES, half_name

VERSION = 1


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        is_utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # As PowerShell's `>` writes it.
        return tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except OSError as error:
        raise ConvoyError(f"{path}: cannot read the settings: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        hint = 'write a table for each layer, such as ["conv1"], and put text in quotes'
        raise ConvoyError(f"{path}: not valid TOML: {error}; {hint}") from None


def _entries(name: str, table: Mapping[Any, Any], origin: str) -> Iterator[tuple[str, Schedule]]:
    """TOML reads `[layer1.0.conv]` as nested tables, so their names are joined again."""
    nested = {key: value for key, value in table.items() if isinstance(value, Mapping)}
    own = {key: value for key, value in table.items() if key not in nested}
    for key, value in own.items():
        is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        must_be_text = key in ("algorithm", "accumulator", "precision")
        if not (isinstance(key, str) and key.isidentifier()) or key == "input_bits":
            raise ConvoyError(f"{origin}: {name!r}: {key!r} is not the name of a setting")
        if not (isinstance(value, str) or (is_integer and abs(value) < 2**63 and not must_be_text)):
            kind = "a string" if must_be_text else "an integer or a string"
            raise ConvoyError(f"{origin}: {name!r}: {key} must be {kind}, not {value!r}")
        if value == "":
            raise ConvoyError(f"{origin}: {name!r}: {key} is empty")
    if own or not nested:
        yield name, Schedule({k: v if isinstance(v, str) else int(v) for k, v in own.items()})
    for key, value in nested.items():
        yield from _entries(f"{name}.{key}", value, origin)


class Settings:
    """Exact names override globs, and a later glob an earlier one."""

    def __init__(self, config: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        is_mapping = isinstance(config, Mapping)
        tables = dict(config) if isinstance(config, Mapping) else _read_toml(Path(config))
        self._origin = origin = "config" if is_mapping else str(config)
        if not isinstance(tables.get("version", {}), Mapping):
            version = tables.pop("version")
            if version != VERSION or isinstance(version, bool):
                raise ConvoyError(
                    f"{origin}: version {version!r} is not supported; write version = {VERSION}"
                )
        self._entries: dict[str, Schedule] = {}
        for name, table in tables.items():
            if not isinstance(name, str) or not isinstance(table, Mapping):
                raise ConvoyError(
                    f"{origin}: {name!r} must be a layer's name with a table of settings; "
                    'those for all layers go under "*"'
                )
            for key, schedule in _entries(name, table, origin):
                self._entries[key] = self._entries.get(key, UNSCHEDULED) | schedule
        self._globs = [key for key in self._entries if any(sign in key for sign in "*?[")]

    def _matching(self, name: str) -> list[str]:
        globs = [key for key in self._globs if key != name and fnmatch.fnmatchcase(name, key)]
        return [*globs, name] if name in self._entries else globs

    def _merged(self, keys: list[str]) -> Schedule:
        return Schedule({k: v for key in keys for k, v in self._entries[key].items()})

    def values_of(self, key: str) -> set[int | str]:
        """What any entry sets a key to."""
        return {each[key] for each in self._entries.values() if key in each}

    def of_layer(self, name: str) -> Schedule:
        return self._merged(self._matching(name))

    def of_half(self, parent: str, half: str) -> Schedule:
        """Only what does not match the parent too, or `*` would override the parent's own."""
        inherited = self._matching(parent)
        return self._merged(
            [k for k in self._matching(half_name(parent, half)) if k not in inherited]
        )

    def require_matches(self, layers: list[str], other_nodes: list[str]) -> None:
        matched = {key for name in layers for key in self._matching(name)}
        problems = []
        for key in (each for each in self._entries if each not in matched):
            problem = f"{key!r} matches no layer"
            if key in other_nodes:
                problem += ": that node is not a convolution or a matmul"
            elif close := difflib.get_close_matches(key, layers, n=1, cutoff=0.5):
                problem += f"; did you mean {close[0]!r}?"
            problems.append(f"{self._origin}: {problem}")
        if problems:
            raise ConvoyError("\n".join(problems))


def _parent_and_half(name: str) -> tuple[str, str] | None:
    parent, _, half = name.rpartition("/")
    return (parent, half) if parent and half in HALVES else None


def _names(op: Op) -> list[str]:
    """The names that reach a layer, before its split or after it."""
    if isinstance(op, SeparableConv):
        return [op.name, *(half_name(op.name, half) for half in HALVES)]
    if not isinstance(op, Linear):
        return []
    return [op.name, *(_parent_and_half(op.name) or ())[:1]]


@graph_pass("apply-settings")
def apply_settings(graph: Graph, config: str | Mapping[str, Any] | None = None) -> None:
    """Write the per-layer settings of `config`, a TOML file or a mapping, into the schedules."""
    if config is None:
        return
    settings = Settings(config)
    ops = [op for function in graph.functions for op in function.ops()]
    settings.require_matches([name for op in ops for name in _names(op)], [op.name for op in ops])

    @pattern(Linear)
    def set_layer(op: Linear) -> Value | None:
        if split := _parent_and_half(op.name):
            given = settings.of_layer(split[0]) | settings.of_half(*split)
        else:
            given = settings.of_layer(op.name)
        if op.schedule | given == op.schedule:
            return None
        note(op.name, f"settings: {given}")
        # What a saved graph's scheduler chose need not go with the new settings.
        kept = UNSCHEDULED if "target" in op.schedule else op.schedule
        return op.with_(schedule=kept | given).build()

    @pattern(SeparableConv)
    def set_separable(op: SeparableConv) -> Value | None:
        schedules = {"schedule": op.schedule | settings.of_layer(op.name)}
        for half in HALVES:
            field = f"{half}_schedule"
            schedules[field] = getattr(op, field) | settings.of_half(op.name, half)
        if all(getattr(op, field) == schedule for field, schedule in schedules.items()):
            return None
        return op.with_(**schedules).build()

    rewrite(graph, [set_layer, set_separable])
