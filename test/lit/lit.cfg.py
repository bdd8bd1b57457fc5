"""Runs the FileCheck tests with the tools of the Python environment that runs lit."""

import importlib.util
import os
import shlex
import sys
import sysconfig
from pathlib import Path

import lit.formats

config = globals()["config"]
repository = Path(__file__).resolve().parents[2]


def tools_of(package):
    return str(
        Path(next(iter(importlib.util.find_spec(package).submodule_search_locations)), "bin")
    )


config.name = "convoy"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(repository / "build" / "lit")

folders = [sysconfig.get_path("scripts"), tools_of("llvm"), tools_of("mlir"), os.environ["PATH"]]
config.environment["PATH"] = os.pathsep.join(folders)
config.environment["CONVOY_CACHE_DIR"] = str(repository / "build" / "lit" / "cache")
config.environment["OPENBLAS_NUM_THREADS"] = "1"
config.substitutions.append(("%python", shlex.quote(sys.executable)))
config.substitutions.append(("%examples", shlex.quote(str(repository / "examples"))))
