"""What a library's functions return. The numbers are part of the C API and never change."""

from enum import IntEnum


class Status(IntEnum):
    OK = 0
    INVALID_ARGUMENT = 1
    OUT_OF_MEMORY = 2
    MISALIGNED_ARENA = 3
    UNSUPPORTED_CPU = 4
    INDEX_OUT_OF_RANGE = 5
    NO_DRIVER = 6
    DEVICE_TOO_OLD = 7
    DEVICE_MEMORY = 8
    DEVICE_ERROR = 9
    SHARED_MEMORY = 10
    SHAPE_OUT_OF_RANGE = 11
    SHAPES_NOT_SET = 12


MESSAGES = {
    Status.OK: "success",
    Status.INVALID_ARGUMENT: "a pointer is null or misaligned, or the thread count is negative",
    Status.OUT_OF_MEMORY: "out of memory",
    Status.MISALIGNED_ARENA: "the arena is not aligned to the header's ARENA_ALIGN",
    Status.UNSUPPORTED_CPU: "this CPU lacks instructions that the library was compiled for",
    Status.INDEX_OUT_OF_RANGE: "an index in the model's data is out of range",
    Status.NO_DRIVER: "found no CUDA driver or no CUDA device",
    Status.DEVICE_TOO_OLD: "the GPU or its driver is older than the library's target",
    Status.DEVICE_MEMORY: "out of GPU memory",
    Status.DEVICE_ERROR: "a CUDA driver call or a kernel failed",
    Status.SHARED_MEMORY: "the GPU has less shared memory than the target: compile for this GPU",
    Status.SHAPE_OUT_OF_RANGE: "the library was not compiled for inputs of these shapes",
    Status.SHAPES_NOT_SET: "the inputs' shapes vary, and have not been set",
}
