"""Runs a saved `net.so` with every buffer against an inaccessible page."""

import ctypes
import mmap

import numpy as np

from convoy.run.buffers import named_outputs

PAGE = mmap.PAGESIZE


def protect(array, protection):
    address, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    assert ctypes.CDLL(None).mprotect(address, size, protection) == 0


def guarded(size, at_end, contents=None):
    """Bytes that touch an inaccessible page at one end. With `contents`, they are read-only."""
    pages = np.frombuffer(mmap.mmap(-1, -(-size // PAGE) * PAGE + 2 * PAGE), np.uint8)
    inside = pages[PAGE:-PAGE]
    inside[:] = 0xFF  # NaN, as a float.
    buffer = inside[len(inside) - size :] if at_end else inside[:size]
    if contents is not None:
        buffer[:] = np.frombuffer(contents.tobytes(), np.uint8)
        protect(inside, mmap.PROT_READ)
    protect(pages[:PAGE], 0)
    protect(pages[-PAGE:], 0)
    return buffer


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def shape_table(shapes):
    """As the C API takes shapes."""
    rows = [(ctypes.c_int64 * len(shape))(*shape) for shape in shapes]
    return (ctypes.POINTER(ctypes.c_int64) * len(rows))(*rows)


def run_guarded(library, signature, feeds, at_end):
    arena = guarded(-(-signature.arena_bytes // 64) * 64, at_end)
    if signature.varies:
        shapes = [feeds[each.name].shape for each in signature.inputs]
        assert library.net_set_input_shapes_in(address(arena), shape_table(shapes)) == 0
        signature = signature.at(*shapes)
    inputs = [guarded(each.nbytes, at_end, feeds[each.name]) for each in signature.inputs]
    outputs = [
        guarded(each.nbytes, at_end).view(each.dtype).reshape(each.shape)
        for each in signature.output_buffers
    ]
    tables = [np.uintp([each.ctypes.data for each in arrays]) for arrays in (inputs, outputs)]
    assert library.net_run_in(*map(address, (arena, *tables))) == 0
    return list(named_outputs(signature, outputs).values())
