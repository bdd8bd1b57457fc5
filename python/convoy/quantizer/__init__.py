"""From a float model and samples of its input to int8. `pipeline/quantize.py` is its pass."""
