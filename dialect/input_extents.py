"""How the extents of a model's inputs give the symbols their values."""

from convoy.dialect.errors import InvalidOp
from convoy.dialect.extent import Symbol, capacity, common_divisor, described, least, terms_of


def values_of(extent: int) -> range:
    """All that an input's extent can be. Another extent may leave some of its range out."""
    return range(least(extent), capacity(extent) + 1, common_divisor(extent - least(extent)) or 1)


def symbol_behind(extent: int) -> Symbol:
    """The symbol of an input's varying extent. It counts through the extent's values."""
    match [term for term in terms_of(extent).items() if term[0]]:
        case [((Symbol() as symbol,), step)] if step > 0:
            return symbol
    raise InvalidOp(f"an input's extent must be a range, unlike {described(extent)}")
