"""Races Convoy against other CPU runtimes. Run `python -m benchmarks --help`."""
