"""Puts the weights into a library that was linked with only their addresses reserved.

The assembler and the linker would each copy them twice, which is most of their time.
"""

import struct
from collections.abc import Iterator

from convoy.toolchain.elf import Elf

_PROGRAM_BITS, _LOAD = 1, 1


def make_room(linked: bytes, name: str) -> tuple[int | None, list[tuple[int, bytes]]]:
    """Where the contents of an empty section go, and the rest of the file as pieces by offset.

    The linker ends a segment with such a section, so what follows only moves in the file.
    """
    if (section := Elf(linked).section(name)) is None:
        return None, [(0, linked)]
    file = bytearray(linked)
    header = _Fields(file, 0, _HEADER)
    segments = list(_table(file, header, "segment", _SEGMENT))
    sections = list(_table(file, header, "section", _SECTION))
    loaded = [each for each in segments if each["kind"] == _LOAD]
    own = [each for each in loaded if each["address"] <= section.address][-1]
    start, old_end = own["offset"] + section.address - own["address"], own["offset"] + own["stored"]
    later = [each for each in segments if each["address"] > section.address]
    following = min(each["offset"] for each in later)
    page = max(each["alignment"] for each in loaded)
    shift = max(-((following - start - section.size) // page), 0) * page

    (number,) = (n for n, each in enumerate(sections) if each["name"] == section.name)
    sections[number]["kind"], sections[number]["offset"] = _PROGRAM_BITS, start
    own["stored"] = max(old_end, start + section.size) - own["offset"]
    for each in (*later, *sections[number + 1 :]):
        each["offset"] += shift
    header["section table"] += shift
    return start, [(0, bytes(file[:old_end])), (following + shift, bytes(file[following:]))]


# Each field's offset and format, in 32-bit files and in 64-bit ones.
_Layout = dict[str, tuple[tuple[int, str], tuple[int, str]]]
_HEADER: _Layout = {
    "segment table": ((28, "I"), (32, "Q")),
    "section table": ((32, "I"), (40, "Q")),
    "segment size": ((42, "H"), (54, "H")),
    "segment count": ((44, "H"), (56, "H")),
    "section size": ((46, "H"), (58, "H")),
    "section count": ((48, "H"), (60, "H")),
}
_SEGMENT: _Layout = {
    "kind": ((0, "I"), (0, "I")),
    "offset": ((4, "I"), (8, "Q")),
    "address": ((8, "I"), (16, "Q")),
    "stored": ((16, "I"), (32, "Q")),
    "alignment": ((28, "I"), (48, "Q")),
}
_SECTION: _Layout = {
    "name": ((0, "I"), (0, "I")),
    "kind": ((4, "I"), (4, "I")),
    "offset": ((16, "I"), (24, "Q")),
}


class _Fields:
    """A record of the file, which is read and changed in place."""

    def __init__(self, file: bytearray, start: int, layout: _Layout) -> None:
        self._file, self._start, self._layout = file, start, layout

    def _place(self, name: str) -> tuple[str, bytearray, int]:
        offset, code = self._layout[name][self._file[4] == 2]
        return f"<{code}", self._file, self._start + offset

    def __getitem__(self, name: str) -> int:
        return int(struct.unpack_from(*self._place(name))[0])

    def __setitem__(self, name: str, value: int) -> None:
        struct.pack_into(*self._place(name), value)


def _table(file: bytearray, header: _Fields, kind: str, layout: _Layout) -> Iterator[_Fields]:
    for number in range(header[f"{kind} count"]):
        yield _Fields(file, header[f"{kind} table"] + number * header[f"{kind} size"], layout)
