"""Skips a test that needs qemu where it is not installed."""

import shutil

import pytest

from convoy.lowering.target import BARE_METAL

PROGRAMS = {"aarch64": "qemu-aarch64", "armv7": "qemu-arm", "x86_64": "qemu-x86_64"}
PROGRAMS |= dict.fromkeys(BARE_METAL, "qemu-system-arm")


def needs_qemu(arch):
    if not shutil.which(PROGRAMS[arch]):
        pytest.skip(f"{PROGRAMS[arch]} is not installed (.ci/run names its Debian package)")
