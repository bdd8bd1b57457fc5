"""Quantised models: from quantise and dequantise ops around float ones, to integer ops."""
