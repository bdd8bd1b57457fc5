"""As much of little-endian ELF as it takes to read a library's notes and rename its exports."""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

from convoy.common.files import PathLike
from convoy.dialect.errors import ConvoyError

MAGIC = b"\x7fELF"
_NO_BITS = 8
_ALLOCATED = 2


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    name: str
    name_offset: int
    """Where in the file the name is spelled."""
    is_global: bool
    section: int
    address: int
    size: int

    @property
    def is_defined(self) -> bool:
        return self.section != 0


def is_elf(path: PathLike) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


class Elf:
    def __init__(self, contents: bytes | mmap.mmap) -> None:
        if contents[:4] != MAGIC:
            raise ConvoyError("it is not a shared library")
        self._contents = contents
        self._is_64_bit = contents[4:5] == b"\2"
        try:
            self._sections, self._by_name = self._read_sections()
        except (struct.error, IndexError, OverflowError):
            raise ConvoyError("it is truncated or damaged") from None

    def section(self, name: str) -> Section | None:
        return self._by_name.get(name)

    @property
    def loaded_bytes(self) -> int:
        """Of the sections whose contents a program holds in memory."""
        loaded = (each for each in self._sections if each.flags & _ALLOCATED)
        return sum(each.size for each in loaded if each.kind != _NO_BITS)

    def read(self, name: str) -> bytes | None:
        found = self.section(name)
        return None if found is None else self._contents[found.offset : found.offset + found.size]

    def symbols(self, table_name: str = ".symtab") -> Iterator[Symbol]:
        table = self.section(table_name)
        if table is None:
            return
        entry = struct.Struct("<IBBHQQ" if self._is_64_bit else "<IIIBBH")
        for offset in range(table.offset + entry.size, table.offset + table.size, entry.size):
            if self._is_64_bit:
                name, info, _, section, address, size = entry.unpack_from(self._contents, offset)
            else:
                name, address, size, info, _, section = entry.unpack_from(self._contents, offset)
            name_offset = self._sections[table.link].offset + name
            is_global = info >> 4 != 0
            yield Symbol(self._string(name_offset), name_offset, is_global, section, address, size)

    def defined(self, table_name: str = ".symtab") -> set[str]:
        return {s.name for s in self.symbols(table_name) if s.is_global and s.is_defined}

    def undefined(self, table_name: str = ".symtab") -> set[str]:
        return {s.name for s in self.symbols(table_name) if s.is_global and not s.is_defined}

    def file_offset(self, symbol: Symbol) -> int:
        section = self._sections[symbol.section]
        return section.offset + symbol.address - section.address

    def _read_sections(self) -> tuple[list[Section], dict[str, Section]]:
        header, layout = ("<40xQ10x3H", "<2I4QI") if self._is_64_bit else ("<32xI10x3H", "<7I")
        start, stride, count, names_index = struct.unpack_from(header, self._contents)
        sections = [
            Section(*struct.unpack_from(layout, self._contents, start + index * stride))
            for index in range(count)
        ]
        ends = [section.offset + section.size for section in sections if section.kind != _NO_BITS]
        if max([start + count * stride, *ends]) > len(self._contents):
            raise IndexError
        names = sections[names_index].offset
        return sections, {self._string(names + section.name): section for section in sections}

    def _string(self, offset: int) -> str:
        return self._contents[offset : self._contents.find(b"\0", offset)].decode(errors="replace")
