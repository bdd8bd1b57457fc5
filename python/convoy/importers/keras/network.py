"""The wiring of Sequential and functional models, which may nest."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from mlir import ir

from convoy.dialect.errors import ConvoyError, InvalidOp, require
from convoy.dialect.types import Value
from convoy.importers.keras.archive import Variables
from convoy.importers.keras.layer import CONVERTERS, Layer

Json: TypeAlias = Any
Call: TypeAlias = tuple[str, int]
"""A layer's name, and which of its calls."""

MODELS = ("Sequential", "Functional")
MAX_NESTING = 16
MAX_CALLS = 100_000
# What a description of the wrong structure raises, in the code that walks it.
MALFORMED = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
    *(OSError, RuntimeError),
)


@dataclass(frozen=True)
class _Tensor:
    call: Call
    place: int


def kind_of(entry: Json) -> str:
    """The class of a layer. A user's class never passes for the Keras one of its name."""
    module, name = str(entry.get("module")), str(entry["class_name"])
    if module.startswith(("keras.src.ops", "keras.ops")):
        return f"ops.{name}"
    return name if module.partition(".")[0] == "keras" else f"custom {name}"


def name_of(entry: Json) -> str:
    return str(entry.get("name") or entry["config"].get("name") or entry["class_name"])


def unsupported_layers(model: Json, depth: int = 0) -> Iterator[str]:
    require(depth <= MAX_NESTING, f"models are nested deeper than the limit of {MAX_NESTING}")
    for entry in model["config"]["layers"]:
        if kind_of(entry) in MODELS:
            yield from unsupported_layers(entry, depth + 1)
        elif kind_of(entry) not in (*CONVERTERS, "InputLayer"):
            yield f"{name_of(entry)!r} ({kind_of(entry)})"


def endpoints(structure: Json) -> list[tuple[str, Call, int]]:
    """A functional model's inputs or outputs: each one's name, call and place in its results."""
    if isinstance(structure, dict) and structure.get("class_name") == "__tuple__":
        return endpoints(structure["config"]["value"])
    if isinstance(structure, dict):
        return [(key, *each[1:]) for key in sorted(structure) for each in endpoints(structure[key])]
    if isinstance(structure[0], str):
        name, call, place = structure
        return [(name, (name, call), place)]
    return [each for part in structure for each in endpoints(part)]


@contextmanager
def _blaming(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except InvalidOp as error:
        raise ConvoyError(f"layer {name!r} ({kind}): {error}") from None
    except MALFORMED as error:
        raise ConvoyError(f"layer {name!r} ({kind}) is malformed: {error!r}") from None


@dataclass
class Builder:
    """Builds a model's ops. Those of a nested model are named `outer/inner`."""

    calls: int = 0

    def model(
        self, model: Json, inputs: Sequence[Value], variables: Variables, prefix: str = ""
    ) -> list[Value]:
        config = model["config"]
        entries = config["layers"]
        layers = list(zip(entries, variables.of_layers(map(kind_of, entries)), strict=True))
        if kind_of(model) == "Functional":
            by_name = {name_of(entry): (entry, weights) for entry, weights in layers}
            require(len(by_name) == len(layers), "two layers have one name")
            return self._functional(config, by_name, inputs, prefix)
        for entry, weights in layers:
            if kind_of(entry) != "InputLayer":
                inputs = self._call(entry, inputs, weights, prefix)
        return list(inputs)

    def _functional(
        self,
        config: Json,
        layers: Mapping[str, tuple[Json, Variables]],
        inputs: Sequence[Value],
        prefix: str,
    ) -> list[Value]:
        arguments = {
            (name, number): _arguments(name, node)
            for name, (entry, _) in layers.items()
            for number, node in enumerate(entry["inbound_nodes"])
        }
        starts = endpoints(config["input_layers"])
        results = {call: [value] for (_, call, _), value in zip(starts, inputs, strict=True)}
        for call in _in_order(arguments):
            if call not in results:
                require(call in arguments, f"there is no call {call[1]} of a layer {call[0]!r}")
                values = [
                    results[each.call][each.place] if isinstance(each, _Tensor) else each
                    for each in arguments[call]
                ]
                entry, weights = layers[call[0]]
                results[call] = self._call(entry, values, weights, prefix)
        # In this list alone, Keras counts the calls of a nested functional model from 1.
        return [
            results[name, max(number - (kind_of(layers[name][0]) == "Functional"), 0)][place]
            for _, (name, number), place in endpoints(config["output_layers"])
        ]

    def _call(
        self, entry: Json, arguments: Sequence[Any], variables: Variables, prefix: str
    ) -> list[Value]:
        kind, name = kind_of(entry), prefix + name_of(entry)
        self.calls += 1
        require(self.calls <= MAX_CALLS, f"the model is over the limit of {MAX_CALLS} layers")
        with _blaming(name, kind), ir.Location.name(name):
            if kind in MODELS:
                return self.model(entry, arguments, variables, f"{name}/")
            are_tensors = all(isinstance(each, ir.Value) for each in arguments)
            require(arguments and (are_tensors or _is_operator(entry)), "takes only tensors")
            config = _without_tuples(entry["config"])
            return [CONVERTERS[kind](Layer(kind, config, arguments, variables))]


def _in_order(arguments: Mapping[Call, Sequence[Any]]) -> list[Call]:
    needs = {
        call: [each.call for each in given if isinstance(each, _Tensor)]
        for call, given in arguments.items()
    }
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise InvalidOp(f"layer {error.args[1][0][0]!r} depends on itself") from None


def _is_operator(entry: Json) -> bool:
    return kind_of(entry).startswith("ops.")


def _argument(argument: Json) -> Any:
    if isinstance(argument, dict) and argument.get("class_name") == "__keras_tensor__":
        name, number, place = argument["config"]["keras_history"]
        return _Tensor((name, number), place)
    return argument


def _arguments(name: str, node: Json) -> list[Any]:
    """A call's tensors and numbers, in one flat list."""
    keywords = dict(node.get("kwargs") or {})
    # Dropout or BatchNormalization that is forced to train computes something else.
    require(not keywords.pop("training", None), f"layer {name!r} is called with training=True")
    require(not any(_flat(keywords.pop("mask", None))), f"layer {name!r} is called with a mask")
    given = _flat([node["args"], [keywords[key] for key in sorted(keywords)]])
    return [_argument(each) for each in given if each is not None]


def _flat(structure: Json) -> Iterator[Json]:
    if isinstance(structure, dict) and structure.get("class_name") == "__tuple__":
        structure = structure["config"]["value"]
    elif isinstance(structure, dict) and "class_name" not in structure:
        structure = [structure[key] for key in sorted(structure)]
    if isinstance(structure, list):
        for part in structure:
            yield from _flat(part)
    else:
        yield structure


def _without_tuples(setting: Json) -> Json:
    if isinstance(setting, list):
        return [_without_tuples(each) for each in setting]
    if not isinstance(setting, dict):
        return setting
    if setting.get("class_name") == "__tuple__":
        return _without_tuples(setting["config"]["value"])
    return {key: _without_tuples(each) for key, each in setting.items()}
