"""A pass of your own: swap SiLU for the cheaper HardSwish.

python examples/my_pass.py net.onnx
convoy-opt net.mlir --load-pass-plugin=examples/my_pass.py --convoy-cheaper-silu
"""

import sys

import convoy
from convoy.plugin import Expr, Value, elementwise, note, ops, pattern


@pattern(ops.Elementwise)
def cheaper_silu(op: ops.Elementwise) -> Value | None:
    """Replace SiLU by HardSwish, which needs no exponential."""
    if op.expr != Expr.parse("silu(x0)"):
        return None
    note(op.name, "replaced SiLU by HardSwish")
    return elementwise("hard_swish(x0)", *op.inputs)


if __name__ == "__main__":
    pipeline = convoy.Pipeline.default().insert_after("canonicalize", cheaper_silu)
    print(pipeline)
    print(convoy.compile(sys.argv[1], pipeline=pipeline))
