"""A library for a range of image sizes, against a fixed one and onnxruntime.

python -m benchmarks.shapes net.onnx --side 224 --sides 32:640
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx

import convoy
from benchmarks import peers
from benchmarks.race import Racer, cold_compile, distance_between


def _with_free_sides(path: Path, copy: Path) -> str:
    """Save a copy that onnxruntime runs at any size. Returns the name of its input."""
    model = onnx.load(path)
    for axis in (2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"side{axis}"
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    onnx.save(model, copy)
    return str(model.graph.input[0].name)


def _sizes(side: int, step: int) -> list[tuple[int, int]]:
    """Half and twice the side, and two sizes that are odd numbers of steps."""

    def odd(share: float) -> int:
        return (int(side * share) // step | 1) * step

    return [(side // 2,) * 2, (2 * side,) * 2, (odd(0.9), odd(1.2)), (odd(0.67), odd(0.75))]


def _row(arguments: argparse.Namespace, folder: Path) -> list[str]:
    path, side, threads = arguments.model, arguments.side, arguments.threads
    free, libraries = folder / "free.onnx", (folder / "fixed.so", folder / "ranged.so")
    name, racer = _with_free_sides(path, free), Racer((), (), 7, 0.2, True, [])
    usual = f"{name}=1,3,{side},{side}"
    ranges = f"{name}={arguments.batches},3,{arguments.sides},{arguments.sides}"
    short, _ = cold_compile(path, libraries[0], "--input-shape", usual)
    long, _ = cold_compile(path, libraries[1], "--input-shape", ranges, "--typical-shape", usual)
    fixed, ranged = (convoy.load(each, threads=threads) for each in libraries)

    def race(size: tuple[int, int], rival: convoy.Model | None = None) -> float:
        """The rival's time over ours."""
        inputs = {name: np.random.default_rng(0).random((1, 3, *size), np.float32)}

        def runner(model: convoy.Model) -> peers.Run:
            return lambda: list(model.run(inputs).values())

        ours = runner(ranged)
        theirs = runner(rival) if rival else peers.onnxruntime(free, inputs, threads)
        if distance_between(theirs(), ours()) > 1e-2:
            raise SystemExit(f"the outputs differ at {size}")
        times = racer.time({"ours": ours, "theirs": theirs}, threads)
        return times["theirs"] / times["ours"]

    sizes = _sizes(side, ranged.signature.inputs[0].ranges[2].step)
    cells = [path.stem, arguments.sides, f"{1 / race((side, side), fixed):.2f}x at {side}"]
    return [*cells, f"{long / short:.2f}x", *(f"{race(e):.2f}x at {e[0]}x{e[1]}" for e in sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file whose input is [N, 3, H, W]")
    parser.add_argument("--side", type=int, default=224, help="the typical height and width")
    parser.add_argument("--sides", default="32:640", help="their range")
    parser.add_argument("--batches", default="1:8")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    print("| Model | Sides | Time | Compile | Half the side | Twice | Odd | Odd |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        print(f"| {' | '.join(_row(arguments, Path(folder)))} |")


if __name__ == "__main__":
    main()
