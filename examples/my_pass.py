"""A pass of your own: swap each sigmoid for a hard sigmoid.

python examples/my_pass.py net.onnx
convoy-opt net.mlir --load-pass-plugin=examples/my_pass.py --convoy-harden-sigmoid
"""

import sys

import convoy
from convoy.plugin import Expr, Value, elementwise, note, ops, pattern


@pattern(ops.Elementwise)
def harden_sigmoid(op: ops.Elementwise) -> Value | None:
    """Replace a sigmoid by a clipped line, which needs no exponential."""
    if op.expr != Expr.parse("sigmoid(x0)"):
        return None
    note(op.name, "made the sigmoid hard")
    return elementwise("hard_sigmoid(x0, 0.2, 0.5)", *op.inputs)


if __name__ == "__main__":
    pipeline = convoy.Pipeline.default().insert_after("fold-weights", harden_sigmoid)
    print(pipeline)
    print(convoy.compile(sys.argv[1], pipeline=pipeline))
