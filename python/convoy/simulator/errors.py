"""The two ways in which a simulation stops."""

from convoy.dialect.errors import ConvoyError


class UnsupportedPtx(ConvoyError):
    """The PTX is malformed, or uses something whose meaning the simulator does not know."""


class KernelFault(ConvoyError):
    """A kernel did something that is undefined on a GPU."""
