"""Each op as a formula: one element of its result, as a function of the element's coordinates.

A formula says nothing about loops, vectors or threads. Three drivers add those: the linalg
lowering, the CPU's loop nests and the GPU's kernels.
"""
