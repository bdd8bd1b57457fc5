"""The built-in graph passes, and the order in which a compile runs them."""

from convoy.passes.canonicalize import canonicalize
from convoy.passes.driver import Pass
from convoy.passes.fold_batchnorm import fold_batchnorm
from convoy.passes.fold_weights import fold_weights
from convoy.passes.fuse import fuse_elementwise
from convoy.passes.int8.convert import fold_quantization
from convoy.passes.int8.ranges import infer_accumulators
from convoy.passes.layout.convert import convert_layout
from convoy.passes.pointwise import specialize_pointwise
from convoy.passes.separable import split_separable
from convoy.passes.settings import apply_settings
from convoy.passes.subpixel import expand_subpixel

DEFAULT_ORDER: tuple[Pass, ...] = (
    apply_settings,
    split_separable,
    fold_quantization,
    fold_weights,
    canonicalize,
    fold_batchnorm,
    expand_subpixel,
    convert_layout,
    # Again, for the ops that an exporter's transposes had kept apart.
    canonicalize,
    fold_batchnorm,
    fuse_elementwise,
    specialize_pointwise,
    canonicalize,
    infer_accumulators,
)

PASSES: tuple[Pass, ...] = tuple({each.name: each for each in DEFAULT_ORDER}.values())
