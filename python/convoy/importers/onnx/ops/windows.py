"""The window attributes that convolutions and pools share."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from convoy.dialect.errors import require
from convoy.dialect.extent import maximum
from convoy.dialect.types import ceil_div
from convoy.dialect.window import Window, windows
from convoy.importers.onnx.node import Node


def auto_pad(node: Node) -> str:
    return node.attributes.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")


def declared_windows(node: Node, kernel: Sequence[int]) -> tuple[Window, ...]:
    """The windows with their explicit pads, which `auto_pad` overrides."""
    ones, zeros, ints = (1,) * len(kernel), (0, 0) * len(kernel), node.attributes.ints
    pads = ints("pads", ()) if auto_pad(node) in ("NOTSET", "") else ()
    return windows(
        kernel, ints("strides", ()) or ones, ints("dilations", ()) or ones, pads or zeros
    )


def with_total_padding(window: Window, total: int, *, more_after: bool) -> Window:
    before = total // 2 if more_after else total - total // 2
    return dataclasses.replace(window, before=before, after=total - before)


def sliding_windows(node: Node, kernel: Sequence[int], image: Sequence[int]) -> tuple[Window, ...]:
    require(len(kernel) == len(image), f"a {len(kernel)}-D kernel does not fit {len(image)}-D data")
    declared, mode = declared_windows(node, kernel), auto_pad(node)
    if not mode.startswith("SAME"):
        return declared
    return tuple(
        with_total_padding(
            window,
            maximum(window.reach(ceil_div(extent, window.stride)) - extent, 0),
            more_after=mode == "SAME_UPPER",
        )
        for window, extent in zip(declared, image, strict=True)
    )


def pads_of(axes: Sequence[Window]) -> tuple[int, ...]:
    return (*(window.before for window in axes), *(window.after for window in axes))
