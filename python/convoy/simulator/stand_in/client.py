"""Runs a library once through its C API, on buffers that are files.

Usage: client.py LIBRARY PREFIX INPUT_SHAPES BUFFER...
The shapes are a list of lists, in JSON.
It imports only the standard library, so that it starts at once.
"""

import ctypes
import json
import sys


def main(library_path: str, prefix: str, input_shapes: str, *paths: str) -> str | None:
    library = ctypes.CDLL(library_path)
    buffers = []
    for path in paths:
        with open(path, "rb") as file:
            contents = file.read()
        buffers.append(ctypes.create_string_buffer(contents, len(contents)))
    pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
    shapes = [(ctypes.c_int64 * len(each))(*each) for each in json.loads(input_shapes)]
    first_output = len(shapes)
    outputs = ctypes.byref(pointers, first_output * ctypes.sizeof(ctypes.c_void_p))
    context = ctypes.c_void_p()
    status = library[f"{prefix}_create"](ctypes.byref(context), 1)
    if set_shapes := getattr(library, f"{prefix}_set_input_shapes", None):
        table = (ctypes.c_void_p * len(shapes))(*map(ctypes.addressof, shapes))
        status = status or set_shapes(context, table)
    status = status or library[f"{prefix}_run"](context, pointers, outputs)
    library[f"{prefix}_destroy"](context)
    if status:
        describe = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)((f"{prefix}_error", library))
        return str(describe(status).decode())
    for path, buffer in zip(paths[first_output:], buffers[first_output:], strict=True):
        with open(path, "wb") as output:
            output.write(buffer.raw)
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
