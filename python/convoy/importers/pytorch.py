"""PyTorch's models, by way of its own ONNX exporter."""

from __future__ import annotations

import inspect
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from convoy.dialect.errors import ConvoyError
from convoy.importers.ranges import Ranges

if TYPE_CHECKING:
    from onnx import ModelProto

_CAUSE_LINES = 6


def is_pytorch(source: object) -> bool:
    """Nobody can hold such a model without having imported torch, which takes seconds."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def load_program(path: Path) -> Any:
    with _refusing("PyTorch cannot load it as the result of torch.export.save"):
        import torch

        # For a damaged file, it logs a traceback before it raises.
        logger = logging.getLogger("torch.export")
        logger.addFilter(_has_no_traceback)
        try:
            return torch.export.load(path)
        finally:
            logger.removeFilter(_has_no_traceback)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def to_onnx(model: Any, example_inputs: object = None, shapes: Ranges | None = None) -> ModelProto:
    """`model` is a module or an `ExportedProgram`, whose dynamic shapes the examples bind."""
    import torch

    is_module = isinstance(model, torch.nn.Module)
    if is_module and example_inputs is None:
        raise ConvoyError("a PyTorch module needs example_inputs, as in example_inputs=(x,)")
    with _refusing(f"PyTorch cannot export this {type(model).__name__} to ONNX"):
        args, kwargs = _arguments(() if example_inputs is None else example_inputs)
        module = model if is_module else None if example_inputs is None else model.module()
        with _evaluating(list(model.modules()) if is_module else []):
            if module is not None:
                args, kwargs, dynamic = _with_ranges(module, args, kwargs, shapes or {})
                if dynamic or not is_module:
                    model = torch.export.export(
                        module, args, kwargs, dynamic_shapes=dynamic or None
                    )
            exported = torch.onnx.export(model, args, kwargs=kwargs, dynamo=True, verbose=False)
        proto: ModelProto = exported.model_proto
    return proto


def _arguments(examples: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A mapping holds keyword arguments, and a lone tensor is the only argument."""
    import torch

    def tensor(example: Any) -> Any:
        return torch.tensor(example.copy()) if isinstance(example, np.ndarray) else example

    if isinstance(examples, Mapping):
        return (), {name: tensor(each) for name, each in examples.items()}
    return tuple(map(tensor, examples if isinstance(examples, tuple | list) else [examples])), {}


def _with_ranges(
    module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], shapes: Ranges
) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    """Marks the axes that vary, or the trace would make constants of their sizes."""
    import torch

    axes = {n: [a for a, e in enumerate(s) if isinstance(e, range)] for n, s in shapes.items()}
    if not any(axes.values()):
        return args, kwargs, None
    bound, dynamic = (
        inspect.signature(module.forward).bind(*args, **kwargs),
        torch.export.ShapesCollection(),
    )
    for name in filter(axes.get, axes):
        if not isinstance(example := bound.arguments.get(name), torch.Tensor):
            raise ValueError(f"only a tensor argument of forward can have a range, unlike {name!r}")
        # The trace takes a size of 1 to be fixed.
        sizes = [2 if n == 1 and a in axes[name] else n for a, n in enumerate(example.shape)]
        bound.arguments[name] = example.expand(sizes).clone()
        dynamic[bound.arguments[name]] = dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC)
    return bound.args, bound.kwargs, dynamic


@contextmanager
def _evaluating(modules: list[Any]) -> Iterator[None]:
    """A new module is in training mode, where batch norm and dropout mean something else.

    The flags are set directly, since the module of an `ExportedProgram` refuses `eval`.
    """
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def _refusing(problem: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ConvoyError(f"{problem} ({error}): install convoy-mlir[torch]") from None
    except Exception as error:  # The model's own code runs here, so it can be any.
        raise ConvoyError(f"{problem}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """The exporter wraps the true error in pages of advice on reporting it."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().splitlines()
    return " ".join([f"{type(error).__name__}:", *filter(None, lines[:_CAUSE_LINES])])
