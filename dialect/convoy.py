"""MLIR's bindings look for a module named after the dialect whenever they wrap one of its ops.

They remember only a search that succeeds, so this empty one halves the time of every pass.
"""
