"""Fourier transforms, as matrix products, and the windows and filter banks that go with them."""

from __future__ import annotations

import functools
import math

import numpy as np

from convoy.dialect.composites import along, reshape, slice_axis, transpose
from convoy.dialect.errors import require
from convoy.dialect.ops import Gather, MatMul, Pad, constant, elementwise
from convoy.dialect.types import I32, Array, Value, ceil_div, dtype_of, shape_of, with_extent
from convoy.importers.onnx.boundary import constant_tensor
from convoy.importers.onnx.lengths import rooms
from convoy.importers.onnx.loading import dtype_from_code
from convoy.importers.onnx.node import Node, normalized_axes
from convoy.importers.onnx.ops.constants import require_generable
from convoy.importers.onnx.registry import Bounded, imports
from convoy.importers.onnx.tensor import Tensor

_LARGEST_MATRIX = 2**20
_BYTES_PER_ROOT = 64  # With the arrays on the way to a matrix.
_WINDOWS = {"Hann": (0.5, 0.5), "Hamming": (25 / 46, 21 / 46), "Blackman": (0.42, 0.5, 0.08)}


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    require_generable(rows * columns, _BYTES_PER_ROOT)
    turns = np.outer(np.arange(rows), np.arange(columns)) % length
    return np.asarray(np.exp(turns * (sign * 2j * math.pi / length)))


def _resized(x: Value, axis: int, extent: int) -> Value:
    """Cut an axis short, or fill it up with zeros."""
    shape = shape_of(x)
    if extent <= shape[axis]:
        return slice_axis(x, axis, 0, extent)
    return Pad(
        x, with_extent((0,) * 2 * len(shape), len(shape) + axis, extent - shape[axis])
    ).build()


def _transformed(x: Value, length: int, bins: int, sign: int) -> Value:
    """From `[rows, at most length, 1 or 2]` to the first bins, `[rows, bins, 2]`, unscaled."""
    (rows, given, parts), dtype = shape_of(x), dtype_of(x)
    outer = max(each for each in range(1, math.isqrt(length) + 1) if length % each == 0)
    if given * parts * bins * 2 <= _LARGEST_MATRIX or outer == 1:
        roots = _roots(given, bins, length, sign)
        matrix = np.stack([roots, 1j * roots][:parts], 1).view(np.float64).astype(dtype)
        weight = constant(matrix.reshape(given * parts, 2 * bins))
        return reshape(MatMul(reshape(x, (rows, given * parts)), weight).build(), (rows, bins, 2))
    # Cooley and Tukey's split into two shorter transforms, with a rotation between them.
    inner = length // outer

    def across(y: Value, extent: int, other: int) -> Value:
        count = shape_of(y)[-1]
        turned = transpose(reshape(y, (rows, extent, other, count)), (0, 2, 1, 3))
        result = _transformed(reshape(turned, (rows * other, extent, count)), extent, extent, sign)
        return reshape(result, (rows, other, extent, 2))

    first, roots = across(_resized(x, 1, length), outer, inner), _roots(inner, outer, length, sign)
    cosines, sines = roots.real[..., None], roots.imag[..., None] * [-1, 1]
    factors = (constant(each.astype(dtype)) for each in (cosines, sines))
    swapped = slice_axis(first, 3, 1, 2, -1)
    second = across(
        elementwise("add(mul(x0, x2), mul(x1, x3))", first, swapped, *factors), inner, outer
    )
    return _resized(reshape(transpose(second, (0, 2, 1, 3)), (rows, length, 2)), 1, bins)


def _number(node: Node, position: int, role: str, default: int | None = None) -> int:
    found = node.ints(position, role) if node.has(position) or default is None else (default,)
    require(len(found) == 1 and 0 < found[0] < 2**31, f"{role} must be one positive number")
    return found[0]


def _signal(node: Node) -> Tensor:
    signal = node.tensor(0)
    fits = signal.rank >= 2 and signal.dims[-1] in (1, 2) and signal.dtype.kind == "f"
    require(fits, "a signal holds floats, and its last axis has a real part or both parts")
    return signal


@imports("DFT", bounded=Bounded.HANDLED)
def fourier_transform(node: Node) -> Tensor:
    signal, flag = _signal(node), node.attributes.flag
    (axis,) = normalized_axes(
        node.ints(2, "axis")
        if node.has(2)
        else [node.attributes.int("axis", -2 if node.opset >= 20 else 1)],
        signal.rank,
    )
    require(axis < signal.rank - 1 and signal.shape[axis], f"cannot transform along axis {axis}")
    signal.require_static([axis])
    given, to_real = signal.shape[axis], flag("inverse") and flag("onesided")
    length = _number(node, 1, "dft_length", 2 * (given - 1) if to_real else given)
    order = [*(each for each in range(signal.rank - 1) if each != axis), axis, signal.rank - 1]
    others = [signal.dims[each] for each in order[:-2]]
    x = reshape(transpose(signal.value, order), (math.prod(rooms(others)), given, signal.shape[-1]))
    x = _resized(x, 1, min(given, length // 2 + 1 if to_real else length))
    if to_real:  # Most bins stand for their mirror images too.
        copies = np.where(2 * np.arange(shape_of(x)[1]) % length, 2, 1).astype(signal.dtype)
        x = elementwise("mul(x0, x1)", x, along(constant(copies), 1, 3))
    bins = length // 2 + 1 if flag("onesided") and not to_real else length
    result = _resized(_transformed(x, length, bins, 1 if flag("inverse") else -1), 2, 2 - to_real)
    if flag("inverse"):
        result = elementwise(f"div(x0, {length})", result)
    dims, back = [*others, bins, 2 - to_real], np.argsort(order).tolist()
    return Tensor.of(transpose(reshape(result, rooms(dims)), back), [dims[each] for each in back])


@imports("STFT", bounded=Bounded.ROWS)
def short_time_transform(node: Node) -> Value:
    # PyTorch leaves out the last axis of a real signal.
    batch, samples, parts = (
        (*node.tensor(0).shape, 1) if node.tensor(0).rank == 2 else _signal(node).shape
    )
    window = shape_of(node[2]) if node.has(2) else ()
    hop, length = (
        _number(node, 1, "frame_step"),
        _number(node, 3, "frame_length", (*window, samples)[0]),
    )
    require(window == (length,) or not node.has(2), f"the window must have {length} elements")
    require(length <= samples, f"a frame of {length} is longer than the signal")
    hop = min(hop, samples)
    frames, hops = (samples - length) // hop + 1, ceil_div(length, hop)
    x = _resized(reshape(node[0], (batch, samples, parts)), 1, (frames + hops - 1) * hop)
    require_generable(frames * hops)
    table = constant(np.add.outer(np.arange(frames, dtype=I32), np.arange(hops, dtype=I32)))
    x = Gather(reshape(x, (batch, frames + hops - 1, hop * parts)), table, 1).build()
    x = _resized(reshape(x, (batch * frames, hops * hop, parts)), 1, length)
    if node.has(2):
        x = elementwise("mul(x0, x1)", x, along(node[2], 1, 3))
    bins = length // 2 + 1 if node.attributes.flag("onesided", True) else length
    return reshape(_transformed(x, length, bins, -1), (batch, frames, bins, 2))


def _table(node: Node, array: Array) -> Tensor:
    dtype = dtype_from_code(node.attributes.int("output_datatype", 1))
    return constant_tensor(array.astype(dtype), node.name)


def _window(name: str, node: Node) -> Tensor:
    size, terms = _number(node, 0, "size"), _WINDOWS[name]
    if name == "Hamming" and node.opset >= 29:
        terms = node.attributes.float("alpha", 0.54), node.attributes.float("beta", 0.46)
    require_generable(size, _BYTES_PER_ROOT)
    angles = 2 * math.pi * np.arange(size) / (size - (not node.attributes.flag("periodic", True)))
    waves = [(-1) ** n * term * np.cos(n * angles) for n, term in enumerate(terms)]
    return _table(node, np.sum(waves, 0))


for _name in _WINDOWS:
    imports(f"{_name}Window")(functools.partial(_window, _name))


@imports("MelWeightMatrix")
def mel_weights(node: Node) -> Tensor:
    bands, length, rate = (
        _number(node, n, role)
        for n, role in enumerate(("num_mel_bins", "dft_length", "sample_rate"))
    )
    low, high = (np.log1p(node.array(n, "an edge").item() / 700) for n in (3, 4))
    require_generable((length // 2 + 1) * bands, _BYTES_PER_ROOT)
    hertz = 700 * np.expm1(np.linspace(low, high, bands + 2, endpoint=False))
    edges, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    require(
        0 <= edges[0] <= edges[-1] <= len(bins), "the edges must rise, up to half the sample rate"
    )
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return _table(node, np.where(bins == peak, 1, np.maximum(slopes, 0)))
