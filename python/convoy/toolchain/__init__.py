"""From LLVM IR and weights to a shared library or an archive, with no system toolchain."""
