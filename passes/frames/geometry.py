"""Where a picture lands when it is fitted into a rectangle of another size."""

from __future__ import annotations

from typing import NamedTuple

GREY = 114
"""The level of the bars of a letterbox."""

FITS = ("letterbox", "stretch", "crop")


class Span(NamedTuple):
    """One axis of a picture: `source` pixels are resized to `scaled`, and centred in `room`."""

    source: int
    scaled: int
    room: int

    @property
    def start(self) -> int:
        """Where the picture begins in the room. It is negative if the picture is cropped."""
        return int((self.room - self.scaled) / 2)

    @property
    def visible(self) -> range:
        """The pixels of the scaled picture that lie in the room."""
        return range(max(-self.start, 0), min(self.room - self.start, self.scaled))

    @property
    def bars(self) -> tuple[int, int]:
        before = max(self.start, 0)
        return before, self.room - before - len(self.visible)


def fitted(source: tuple[int, int], room: tuple[int, int], fit: str) -> tuple[Span, Span]:
    """Both sizes, and the result, give the width first."""
    scaled = list(room)
    if fit != "stretch":
        choose = min if fit == "letterbox" else max
        ratio = choose(room[0] / source[0], room[1] / source[1])
        scaled = [max(round(extent * ratio), 1) for extent in source]
    return Span(source[0], scaled[0], room[0]), Span(source[1], scaled[1], room[1])
