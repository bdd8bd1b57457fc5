"""How far a long loop has come, for whoever shows progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Listener: TypeAlias = Callable[[str, int, int], object]
"""Is told a loop's name, how many of its items are done, and how many there are."""

_LISTENER: ContextVar[Listener | None] = ContextVar("who shows progress", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def counted(items: Sequence[T], name: str) -> Iterator[T]:
    listener = _LISTENER.get() or (lambda name, done, total: None)
    for done, item in enumerate(items):
        listener(name, done, len(items))
        yield item
    listener(name, len(items), len(items))
