"""The small language that kernels are written in. Running it emits MLIR.

A `Val` is a scalar or a vector in a register, an `Index` is integer arithmetic that is simplified
before it is emitted, and a `Tensor` is memory. An index may stand for several lanes at once;
everything computed from it is then a vector, so one piece of code serves every width.
"""
