"""Convoy compiles a trained CNN into one standalone library."""
