"""Graph to graph: one pattern set a file."""
