"""The back end for microcontrollers: the CPUs' one, with memory and instructions to save."""
