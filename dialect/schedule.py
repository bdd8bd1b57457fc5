"""How a layer is to be computed, as data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

INT8 = "int8"
"""The precision of a layer that is still to be quantised."""

_NOT_KNOBS = ("algorithm", "accumulator", "precision", "target")


class Schedule(Mapping[str, int | str]):
    """Settings such as `{algorithm = "winograd", tile = 4}`.

    A user gives some, and the scheduling pass fills in the rest and the `target` that it chose for.
    Apart from that, `algorithm`, `accumulator` and `precision`, the keys are the algorithm's knobs.
    """

    def __init__(self, settings: Mapping[str, int | str] | None = None, **more: int | str) -> None:
        self._settings = dict(sorted({**(settings or {}), **more}.items()))

    def __getitem__(self, key: str) -> int | str:
        return self._settings[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __len__(self) -> int:
        return len(self._settings)

    def __hash__(self) -> int:
        return hash(tuple(self._settings.items()))

    def __or__(self, overrides: Mapping[str, int | str]) -> Schedule:
        return Schedule({**self, **overrides})

    def __repr__(self) -> str:
        return f"Schedule({self._settings})"

    def __str__(self) -> str:
        shown = (key for key in self if key not in ("algorithm", "target"))
        return " ".join([self.algorithm or "auto", *(f"{key}={self[key]}" for key in shown)])

    def reopened(self) -> Schedule:
        """Without what a scheduling pass chose, if one has."""
        if "target" not in self:
            return self
        return Schedule({key: self[key] for key in self.keys() & {"accumulator", "precision"}})

    @property
    def algorithm(self) -> str | None:
        return str(self["algorithm"]) if "algorithm" in self else None

    @property
    def knobs(self) -> dict[str, int | str]:
        return {key: value for key, value in self.items() if key not in _NOT_KNOBS}


UNSCHEDULED = Schedule()
