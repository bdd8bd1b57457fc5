"""The names that a library exports.

They start with the stem of the file, which is known only when the library is saved. So it is
linked with a placeholder as long as any stem, and saving writes the real prefix over that.
The code that is saved is then byte for byte the code that was run.
"""

import mmap
import re
import struct
from fnmatch import fnmatchcase

from convoy.dialect.errors import ConvoyError
from convoy.toolchain.elf import Elf

PLACEHOLDER = "convoy_model".ljust(260, "_")
ONNX_MLIR_NAMES = (
    *("run_main_graph*", "omQueryEntryPoints*", "omInputSignature*", "omOutputSignature*"),
    *("omCompilationInfo*", "omTensor[A-Z]*", "OM_DATA_TYPE_*"),
)
"""The patterns of the names that onnx-mlir's ABI adds. They have no prefix."""


def is_onnx_mlir_name(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in ONNX_MLIR_NAMES)


def prefix_for(stem: str) -> str:
    """A file's stem as a C identifier."""
    identifier = re.sub(r"[^A-Za-z0-9_]", "_", stem)
    return f"_{identifier}" if identifier[:1].isdigit() else identifier


def _prefixed(library: Elf) -> set[str]:
    table = ".dynsym" if library.section(".dynsym") else ".symtab"
    return {name for name in library.defined(table) if not is_onnx_mlir_name(name)}


def find_prefix(library: Elf) -> str:
    for name in _prefixed(library):
        if name.endswith("_signature"):
            return name.removesuffix("_signature")
    raise ConvoyError("it is not a library that Convoy compiled")


def rename_exports(contents: mmap.mmap, prefix: str) -> None:
    """Give every exported function of a shared library a new prefix, in place."""
    library = Elf(contents)
    old_prefix = find_prefix(library)
    exported = _prefixed(library)
    for symbol in [*library.symbols(".dynsym"), *library.symbols(".symtab")]:
        if not symbol.is_global or symbol.name not in exported:
            continue
        name = (prefix + symbol.name.removeprefix(old_prefix)).encode() + b"\0"
        start, old_length = symbol.name_offset, len(symbol.name)
        if not any(contents[start + old_length : start + len(name)]):
            name = name.ljust(old_length, b"\0")
            contents[start : start + len(name)] = name
        elif symbol in library.symbols(".dynsym"):
            raise ConvoyError(f"the library has no room for the prefix '{prefix}'")
    _chain_all_symbols(contents, library)


def _chain_all_symbols(contents: mmap.mmap, library: Elf) -> None:
    """Point each bucket of the hash table at one chain of all symbols, which suits any names."""
    table = library.section(".hash")
    if table is None:
        raise ConvoyError("the library has lost its symbol hash table")
    buckets, symbols = struct.unpack_from("<2I", contents, table.offset)
    words = [symbols - 1] * buckets + [0, *range(symbols - 1)]
    struct.pack_into(f"<{len(words)}I", contents, table.offset + 8, *words)
