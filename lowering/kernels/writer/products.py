"""The ops that sum products: matmul and the convolutions.

Each is one generic with linear indexing maps, as upstream's named ops have them. Padding, groups
and blocked layouts are reshapes and slices around it, which the kernel never carries out.
"""

from __future__ import annotations

from collections.abc import Callable

from convoy.dialect import ops
from convoy.dialect.attributes import annotate
from convoy.dialect.extent import maximum
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import Shape, TensorType, with_extent
from convoy.lowering.emit.formula import Coordinates, Totals
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.memory import broadcast_indices
from convoy.lowering.emit.value import Val
from convoy.lowering.kernels.writer.generic import Writer
from convoy.lowering.kernels.writer.layouts import blocked, unblocked
from convoy.lowering.kernels.writer.movement import strided
from convoy.lowering.kernels.writer.reductions import with_epilogue
from convoy.lowering.kernels.writer.tensors import SsaTensor, filled


def _sum_of_products(
    op: Linear,
    writer: Writer,
    shape: Shape,
    taps: Shape,
    factors: Callable[[Coordinates, Coordinates], tuple[Val, Val]],
    channel_axes: slice,
) -> SsaTensor:
    dtype = op.infer_sum().dtype
    if op.bias is None:
        initial = filled(shape, 0, dtype)
    else:
        bias = writer.elements(writer.tensors[op.bias].reshaped(shape[channel_axes]))
        initial = writer.pointwise(TensorType(shape, dtype), lambda at: bias[at[channel_axes]])
    if 0 in taps:
        return initial

    def step(at: Coordinates, tap: Coordinates, totals: Totals) -> Totals:
        x, weight = (each.to(dtype) for each in factors(at, tap))
        return [totals[0] + (x - op.zero_point if op.zero_point else x) * weight]

    (sums,) = writer.generic([initial], taps, step)
    if op.schedule and not writer.portable:
        annotate(sums.ir.owner, schedule=op.schedule)
    return sums


def matmul(op: ops.MatMul, writer: Writer) -> SsaTensor:
    left, right = writer[op.input], writer[op.weight]

    def factors(at: Coordinates, tap: Coordinates) -> tuple[Val, Val]:
        *batch, row, column = at
        right_batch = broadcast_indices(right.shape[:-2], batch) if right.shape[:-2] else []
        return (
            left[*broadcast_indices(left.shape[:-2], batch), row, tap[0]],
            right[*right_batch, tap[0], column],
        )

    shape, taps = op.infer_sum().shape, left.shape[-1:]
    sums = _sum_of_products(op, writer, shape, taps, factors, slice(-1, None))
    return with_epilogue(op, writer, [sums])


def convolution(op: ops.Convolution, writer: Writer) -> SsaTensor:
    g, letters, weight_letters = op.geometry, op.layout.letters, op.weight_layout.letters
    image = unblocked(writer.tensors[op.input], op.layout, g.input_extents)
    weight = unblocked(writer.tensors[op.weight], op.weight_layout, g.weight_extents)
    windows = {"H": g.rows, "W": g.columns}
    if isinstance(op, ops.ConvTranspose):
        weight = _flipped(weight, weight_letters, writer)
    shape = plain_shape = tuple(g.output_extents[letter] for letter in letters)
    first_channel = letters.index("C")
    if g.groups > 1:
        image = image.reshaped(_grouped(image.type.shape, first_channel, g.groups))
        weight = weight.reshaped(_grouped(weight.type.shape, weight_letters.index("O"), g.groups))
        shape = _grouped(shape, first_channel, g.groups)
        letters, weight_letters = letters.replace("C", "GC"), weight_letters.replace("O", "GO")
    if isinstance(op, ops.ConvTranspose):
        image, firsts = _spread(op, image, letters)
        steps = dict.fromkeys(windows, 1)
    else:
        pads = {letter: (window.before, window.after) for letter, window in windows.items()}
        image = image.padded([pads.get(letter, (0, 0)) for letter in letters], op.zero_point)
        firsts, steps = dict.fromkeys(windows, 0), {k: w.stride for k, w in windows.items()}

    def factors(at: Coordinates, tap: Coordinates) -> tuple[Val, Val]:
        place, taps = dict(zip(letters, at, strict=True)), dict(zip("IHW", tap, strict=True))
        seen: dict[str, Index] = place | {"C": taps["I"]}
        for letter, window in windows.items():
            start = place[letter] * steps[letter] + firsts[letter]
            seen[letter] = start + taps[letter] * window.dilation
        chosen = place | taps | {"O": place["C"]}
        return (
            writer.elements(image)[[seen[letter] for letter in letters]],
            writer.elements(weight)[[chosen[letter] for letter in weight_letters]],
        )

    taps = g.group_inputs, g.rows.size, g.columns.size
    channel_axes = slice(first_channel, letters.index("C") + 1)
    sums = _sum_of_products(op, writer, shape, taps, factors, channel_axes)
    if not writer.portable:
        annotate(sums.ir.owner, layout=op.layout)
    result = blocked(sums.reshaped(plain_shape), op.layout.letters, op.layout, fill=None)
    return with_epilogue(op, writer, [result])


def _grouped(shape: Shape, axis: int, groups: int) -> Shape:
    return (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _flipped(weight: SsaTensor, letters: str, writer: Writer) -> SsaTensor:
    shape = weight.type.shape
    steps = tuple(-1 if letter in "HW" else 1 for letter in letters)
    starts = tuple(extent - 1 if step < 0 else 0 for extent, step in zip(shape, steps, strict=True))
    return strided(weight, starts, steps, shape, writer)


def _spread(
    op: ops.ConvTranspose, image: SsaTensor, letters: str
) -> tuple[SsaTensor, dict[str, int]]:
    """The pixels set a stride apart in a margin of zeros, and where the first window starts."""
    g, shape = op.geometry, image.type.shape
    starts, steps, firsts = (0,) * len(shape), (1,) * len(shape), {}
    for letter, window, results in (("H", g.rows, g.out_height), ("W", g.columns, g.out_width)):
        axis, margin = letters.index(letter), window.span - 1
        start, firsts[letter] = max(margin - window.before, 0), max(window.before - margin, 0)
        last_pixel = start + (shape[axis] - 1) * window.stride
        shape = with_extent(shape, axis, maximum(firsts[letter] + results + margin, last_pixel + 1))
        starts, steps = with_extent(starts, axis, start), with_extent(steps, axis, window.stride)
    return image.placed_in(filled(shape, op.zero_point, image.type.dtype), starts, steps), firsts
