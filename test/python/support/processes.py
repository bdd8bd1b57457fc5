"""Running a test's risky part, or a system program, in another process."""

import multiprocessing
import shutil
import subprocess

import pytest

from support.emulation import PROGRAMS, needs_qemu


def assert_succeeds_in_fork(function, seconds=300):
    """A crash or a hang in the function fails the test, and spares the test run."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(seconds)
    status = child.exitcode
    child.kill()
    assert status == 0


def needs_program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")


def emulator(arch):
    needs_qemu(arch)
    return PROGRAMS[arch]


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
