"""The one exception that every refusal is."""


class ConvoyError(Exception):
    """Convoy refuses a model, an option or an input. The message names the cause."""

    __module__ = "convoy"


class InvalidOp(ConvoyError):
    """An op's operands and attributes do not fit together. The catcher adds the location."""


def require(condition: object, message: str) -> None:
    """State a rule of an op's verifier."""
    if not condition:
        raise InvalidOp(message)
