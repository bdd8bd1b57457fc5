"""Whatever LLVM makes of MLIR's arithmetic, scalar or vector, computes what numpy does."""

import math

import numpy as np
import pytest

from convoy.simulator import launch
from support.ptx import lower

COUNT = 256
INTEGERS = {"i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64"}
FLOATS = {"f16": "float16", "f32": "float32", "f64": "float64"}
DTYPES = INTEGERS | FLOATS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluate(operations, element, width, a, b, result=None):
    """Each text, with `%a`, `%b`, their type `T` and the result's type `R`, defines `%r`."""
    result = result or element
    memory, out = f"memref<{COUNT}x{element}>", f"memref<{len(operations)}x{COUNT}x{result}>"
    t, r, mask = (f"vector<{width}x{name}>" for name in (element, result, "i1"))
    aligned = f"{{alignment = {width * min(a.itemsize, np.dtype(DTYPES[result]).itemsize)}}}"
    body = ""
    for row, text in enumerate(operations):
        text = text.replace("%r", f"%r{row}").replace("%k", f"%k{row}")
        body += f"""{text.replace("T", t).replace("R", r).replace("M", mask)}
            %row{row} = arith.constant {row} : index
            vector.store %r{row}, %y[%row{row}, %i] {aligned} : {out}, {r}\n"""
    ptx = lower(f"""gpu.func @k(%as: {memory}, %bs: {memory}, %y: {out}) kernel {{
        %thread = gpu.thread_id x
        %width = arith.constant {width} : index
        %i = arith.muli %thread, %width : index
        %a = vector.load %as[%i] {aligned} : {memory}, {t}
        %b = vector.load %bs[%i] {aligned} : {memory}, {t}
        {body} gpu.return }}""")
    y = np.zeros((len(operations), COUNT), DTYPES[result])
    launch(ptx, [a, b, y], 1, COUNT // width)
    return dict(zip(operations, y, strict=True))


def operands(element):
    """Every pair of the type's edge cases, then noise."""
    dtype, random = np.dtype(DTYPES[element]), np.random.default_rng(0)
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        edges = [0, 1, -1, 2, 7, -7, limits.min + 1, limits.max]
        noise = random.integers(limits.min + 1, limits.max, (2, COUNT), dtype)
        noise >>= random.integers(0, limits.bits, (2, COUNT), dtype)
    else:
        limits = np.finfo(dtype)
        edges = [0, 1, -2.5, 0.5, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
        noise = (random.standard_normal((2, COUNT)) * 3).astype(dtype)
    pairs = np.reshape(np.meshgrid(*[np.array(edges, dtype)] * 2), (2, -1))
    noise[:, : pairs.shape[1]] = pairs
    return noise


def unsigned(array):
    return array.view(f"u{array.itemsize}")


def select(comparison):
    return f"%k = {comparison}, %a, %b : T\n%r = arith.select %k, %a, %b : M, T"


def check(expected, element, width, a, b, result=None, rtol=0.0):
    for text, actual in evaluate(expected, element, width, a, b, result).items():
        wanted = np.asarray(expected[text]).astype(actual.dtype)
        if rtol:
            tiny = np.finfo(actual.dtype).tiny
            np.testing.assert_allclose(actual, wanted, rtol=rtol, atol=tiny, err_msg=text)
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=text)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("element", INTEGERS)
def test_integers(element, width):
    a, b = operands(element)
    b[b == 0] = 3
    bits, (u, v) = 8 * a.itemsize, (unsigned(a), unsigned(b))
    shift = v % bits
    binary = {
        "addi": a + b,
        "subi": a - b,
        "muli": a * b,
        "divsi": (a - np.fmod(a, b)) // b,
        "divui": u // v,
        "remsi": np.fmod(a, b),
        "remui": u % v,
        "andi": a & b,
        "ori": a | b,
        "xori": a ^ b,
        "minsi": np.minimum(a, b),
        "maxui": np.maximum(u, v),
    }
    expected = {f"%r = arith.{name} %a, %b : T": value for name, value in binary.items()}
    shifts = {"shli": u << shift, "shrui": u >> shift, "shrsi": a >> shift.astype(a.dtype)}
    for name, value in shifts.items():
        amount = f"%k = arith.constant dense<{bits - 1}> : T\n%k_ = arith.andi %b, %k : T"
        expected[f"{amount}\n%r = arith.{name} %a, %k_ : T"] = value
    for name, value in {"divui": u // 7, "remsi": np.fmod(a, 7), "shrsi": a >> 7}.items():
        expected[f"%k = arith.constant dense<7> : T\n%r = arith.{name} %a, %k : T"] = value
    for name, holds in {"eq": a == b, "slt": a < b, "sge": a >= b, "ugt": u > v}.items():
        expected[select(f"arith.cmpi {name}")] = np.where(holds, a, b)
    expected |= {
        "%k, %r = arith.mulsi_extended %a, %b : T": a.astype(object) * b.astype(object) >> bits,
        "%r = math.absi %a : T": abs(a),
        "%r = math.ctpop %a : T": np.bitwise_count(u),
        "%r = math.ctlz %a : T": [bits - int(each).bit_length() for each in u],
        "%r = llvm.intr.fshl(%a, %a, %b) : (T, T, T) -> T": u << shift | u >> (bits - shift),
        "%r = llvm.intr.bitreverse(%a) : (T) -> T": np.array(
            [int(f"{each:0{bits}b}"[::-1], 2) for each in u], u.dtype
        ),
    }
    check(expected, element, width, a, b)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("element", FLOATS)
def test_exact_floats(element, width):
    a, b = operands(element)
    binary = {
        "arith.addf": a + b,
        "arith.subf": a - b,
        "arith.mulf": a * b,
        "arith.divf": a / b,
        "arith.maximumf": np.maximum(a, b),
        "arith.minimumf": np.minimum(a, b),
        "math.copysign": np.copysign(a, b),
    }
    unary = {
        "arith.negf": -a,
        "math.absf": abs(a),
        "math.floor": np.floor(a),
        "math.ceil": np.ceil(a),
        "math.roundeven": np.rint(a),
    }
    expected = {f"%r = {name} %a, %b : T": value for name, value in binary.items()}
    expected |= {f"%r = {name} %a : T": value for name, value in unary.items()}
    expected["%r = llvm.intr.maxnum(%a, %b) : (T, T) -> T"] = np.fmax(a, b)

    relations = {"oeq": a == b, "olt": a < b, "ule": ~(a > b), "uno": np.isnan(a) | np.isnan(b)}
    for name, holds in relations.items():
        expected[select(f"arith.cmpf {name}")] = np.where(holds, a, b)
    check(expected, element, width, a, b)


@pytest.mark.parametrize(("element", "rtol"), [("f16", 2e-3), ("f32", 2e-6), ("f64", 1e-14)])
def test_libdevice(element, rtol):
    """These use directed rounding, carries, local memory, global tables and calls."""
    a, b = operands(element)
    x, y = a.astype(np.float64), b.astype(np.float64)
    names = ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh", "atan", "sqrt", "cbrt")
    expected = {f"%r = math.{name} %a : T": getattr(np, name)(x) for name in names}
    expected["%r = math.erf %a : T"] = np.vectorize(math.erf)(x)
    expected["%r = math.powf %a, %b : T"] = x**y
    expected["%r = arith.remf %a, %b : T"] = np.fmod(x, y)
    check(expected, element, 1, a, b, rtol=rtol)


@pytest.mark.parametrize("source", DTYPES)
def test_conversions(source):
    a, b = operands(source)
    for result, dtype in DTYPES.items():
        widens = np.dtype(dtype).itemsize > a.itemsize
        values = a
        if source in INTEGERS and result in INTEGERS:
            casts = {"extsi": a, "extui": unsigned(a)} if widens else {"trunci": a}
        elif source in INTEGERS:
            casts = {"sitofp": a, "uitofp": unsigned(a)}
        elif result in FLOATS:
            casts = {"extf" if widens else "truncf": a}
        else:
            values = np.where(abs(a) < 100, a, 0)
            casts = {"fptosi": values}
        if result != source:
            expected = {f"%r = arith.{name} %a : T to R": value for name, value in casts.items()}
            check(expected, source, 4, values, b, result)
