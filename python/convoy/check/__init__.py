"""Checking a compiled model against a reference, and tracing a difference to its cause."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from convoy import api
from convoy.check import sensitivity
from convoy.check.criteria import criteria_of
from convoy.check.diagnosis import Diagnosis
from convoy.check.framed import FramedRuntime, with_saved_framing
from convoy.check.reference import Boundary, numpy_outputs
from convoy.check.runtimes import Runtime, runtime_for
from convoy.devices import open_device
from convoy.dialect.errors import ConvoyError
from convoy.dialect.graph import Graph
from convoy.dialect.ops.linear import Linear
from convoy.dialect.schedule import INTEGER_PRECISIONS
from convoy.dialect.types import F16, Array
from convoy.importers import import_model
from convoy.importers.cut import Cut
from convoy.lowering.precision import ROUNDED_TO_F16, SINGLE, Precision, precision_on
from convoy.options import Options
from convoy.passes.settings import Settings
from convoy.run.agreement import Criteria, Verdict, wrong_outputs
from convoy.run.model import Model

# Noise is far from what a network was trained on, and magnifies rounding errors.
_NOISE_TOLERANCE = 1e-3
NUMPY = "numpy, on the graph before any pass"


@dataclass(frozen=True)
class Report:
    reference: str
    verdicts: Mapping[str, Verdict]
    is_by_sensitivity: bool
    """Whether the usual limits were missed, so that the model's sensitivity was measured."""
    find_cause: Callable[[], str]
    """For a failed check. It may take minutes, and never raises."""
    diagnosis: str = ""

    @property
    def passed(self) -> bool:
        return not wrong_outputs(self.verdicts)


class _Answer(NamedTuple):
    reference: str
    outputs: Mapping[str, Array]
    runtime: Runtime | None = None


@dataclass
class Checker:
    source: Path
    options: Options
    simulate: bool = False
    runner: str | None = None
    progress: api.Progress = str
    saved: Path | None = None
    """The model that is checked against `source`. It may have been saved with a frame."""

    @functools.cached_property
    def imported(self) -> Graph:
        """What the compiled model should compute."""
        return self._framed

    @property
    def options_to_compile(self) -> Options:
        return self.options

    @functools.cached_property
    def _framing(self) -> Options:
        return with_saved_framing(self.options, self.saved, self._network)

    @functools.cached_property
    def _framed(self) -> Graph:
        if not (self._framing.frame or self._framing.detections):
            return self._network
        graph = self._network.clone()
        api.add_frame_and_detections(graph, self._framing)
        return graph

    @functools.cached_property
    def _network(self) -> Graph:
        graph = import_model(self.source, **self.options.for_import)
        if graph.level:
            raise ConvoyError(
                f"{self.source}: it is lowered already, so no reference can run it: "
                "name the model that it came from with --against"
            )
        return graph

    @functools.cached_property
    def _coarsest(self) -> Precision:
        """Among the model's precision, those of single layers, and float16 at the boundary."""
        config, names = self.options.config, {self.options.precision}
        if config is not None:
            names |= set(map(str, Settings(config).values_of("precision")))
        with self._network as graph:
            layers = (op for op in graph.main.ops() if isinstance(op, Linear))
            names |= {str(op.schedule.get("precision", SINGLE.name)) for op in layers}
            in_ports = any(port.type.dtype == F16 for port in graph.inputs + graph.outputs)
        found = [
            precision_on(self.options.resolved_target, name)
            for name in sorted(names.difference(INTEGER_PRECISIONS))
        ]
        return max(found + [ROUNDED_TO_F16] * in_ports, key=lambda each: each.rounding)

    def default_tolerance(self, *, on_noise: bool = False) -> float:
        return max(self._coarsest.tolerance, _NOISE_TOLERANCE * on_noise)

    def check(
        self,
        model: Model,
        inputs: Mapping[str, Array],
        tolerance: float,
        reference: str | None = None,
        *,
        diagnose: bool = True,
        strict: bool = False,
    ) -> Report:
        """`inputs` are as `model` takes them. `reference` names a runtime or numpy.

        Unless the check is `strict`, an output may also differ by what rounding alone explains.
        """
        self.progress("running")
        signature, boundary = model.signature, Boundary(self.imported)
        found = boundary.outputs_from(
            self._run(model, inputs), {each.name: each.layout for each in signature.outputs}
        )
        inputs = boundary.inputs_from(inputs, {each.name: each.layout for each in signature.inputs})
        report = self._judge(model, found, inputs, tolerance, reference, strict)
        if report.passed or not diagnose:
            return report
        return replace(report, diagnosis=report.find_cause())

    def _judge(
        self,
        model: Model,
        found: Mapping[str, Array],
        inputs: Mapping[str, Array],
        tolerance: float,
        reference: str | None,
        strict: bool,
    ) -> Report:
        for answer, criteria in self._standards(inputs, tolerance, reference, strict):
            if (report := self._report(found, inputs, answer, criteria)).passed:
                break
        return report

    def _standards(
        self, inputs: Mapping[str, Array], tolerance: float, reference: str | None, strict: bool
    ) -> Iterator[tuple[_Answer, Criteria]]:
        """Ever costlier ways to be right. The last one is what a failure is reported against."""
        criteria, answers = criteria_of(self.imported, tolerance), []
        self.progress("running the reference")
        for answer in self._answers(inputs, reference):
            answers.append(answer)
            yield answer, criteria
        if strict:
            yield answers[0], criteria
            return
        self.progress("measuring the model's sensitivity to rounding")
        plain = numpy_outputs(self.imported, inputs) if answers[0].runtime else answers[0].outputs
        nudge = self._coarsest.rounding
        for widened in sensitivity.with_gaps(criteria, self.imported, inputs, plain, nudge):
            yield from ((answer, widened) for answer in answers)
        yield answers[0], widened

    def _answers(self, inputs: Mapping[str, Array], reference: str | None) -> Iterator[_Answer]:
        """From each mode of the runtime that works, or else from numpy."""
        if (kind := runtime_for(Path(self.source), reference)) is None:
            yield _Answer(NUMPY, numpy_outputs(self.imported, inputs))
            return
        cut = Cut.of(self.options.constants, self.options.outputs)
        runtime = FramedRuntime.around(kind(Path(self.source), self._network, cut), self._framing)
        errors = []
        for mode in kind.MODES:
            try:
                yield _Answer(f"{kind.NAME} {mode}".strip(), runtime.outputs(inputs, mode), runtime)
            except ConvoyError as error:
                errors.append(error)
        if len(errors) == len(kind.MODES):
            if reference:
                raise errors[-1]
            yield _Answer(f"{NUMPY} ({errors[-1]})", numpy_outputs(self.imported, inputs))

    def _report(
        self,
        found: Mapping[str, Array],
        inputs: Mapping[str, Array],
        answer: _Answer,
        criteria: Criteria,
    ) -> Report:
        def find_cause() -> str:
            evidence = answer.runtime, inputs, answer.outputs, criteria
            try:
                return Diagnosis(self.imported, self.options, *evidence, self._run).cause()
            except Exception as error:  # Whatever stops the search, the verdict stands.
                return f"it was not found, because the search failed: {str(error) or repr(error)}"

        verdicts = criteria.compare_outputs(found, answer.outputs)
        return Report(answer.reference, verdicts, bool(criteria.gaps), find_cause)

    def _run(self, model: Model, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with open_device(model, simulate=self.simulate, runner=self.runner) as device:
            return device.run(inputs)
