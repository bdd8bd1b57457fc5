"""Skips a test that needs qemu-user where it is not installed."""

import shutil

import pytest

PROGRAMS = {"aarch64": "qemu-aarch64", "armv7": "qemu-arm", "x86_64": "qemu-x86_64"}


def needs_qemu(arch):
    if not shutil.which(PROGRAMS[arch]):
        pytest.skip(f"{PROGRAMS[arch]} is not installed (Debian's qemu-user has it)")
