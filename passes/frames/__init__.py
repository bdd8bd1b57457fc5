"""The work around a network: from a camera's frame to its input, and on to a list of boxes."""
