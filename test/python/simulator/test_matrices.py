"""Fragment layouts, against the PTX manual's formulas and against upstream MLIR's."""

import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager

from convoy.simulator import launch
from support.nvidia import assemble
from support.ptx import kernel, lower

GROUP, MEMBER = np.divmod(np.arange(32)[:, None], 4)
DTYPES = {"s8": "int8", "u8": "uint8", "f16": "float16", "tf32": "float32"}
DTYPES |= {"s32": "int32", "f32": "float32"}

# The row and column of element i of a lane, as in "Matrix Fragments for mma.m16n8k..".
A_LAYOUTS = {
    ("m8n8k16", 1): lambda i: (GROUP + 0 * i, MEMBER * 4 + i),
    ("m16n8k16", 1): lambda i: (GROUP + 8 * (i >= 4), MEMBER * 4 + (i & 3)),
    ("m16n8k32", 1): lambda i: (
        GROUP + 8 * ~((i < 4) | ((i >= 8) & (i < 12))),
        MEMBER * 4 + (i & 3) + 16 * (i >= 8),
    ),
    ("m16n8k8", 2): lambda i: (GROUP + 8 * (i >= 2), MEMBER * 2 + (i & 1)),
    ("m16n8k16", 2): lambda i: (
        GROUP + 8 * ~((i < 2) | ((i >= 4) & (i < 6))),
        MEMBER * 2 + (i & 1) + 8 * (i >= 4),
    ),
    ("m16n8k4", 4): lambda i: (GROUP + 8 * i, MEMBER + 0 * i),
    ("m16n8k8", 4): lambda i: (GROUP + 8 * (i % 2), MEMBER + 4 * (i >= 2)),
}
B_LAYOUTS = {
    1: lambda i: (MEMBER * 4 + (i & 3) + 16 * (i >= 4), GROUP),
    2: lambda i: (MEMBER * 2 + (i & 1) + 8 * (i >= 2), GROUP),
    4: lambda i: (MEMBER + 4 * i, GROUP),
}


def c_layout(i):
    return GROUP + 8 * (i >= 2), MEMBER * 2 + (i & 1)


def fragments(matrix, layout):
    return np.ascontiguousarray(matrix[layout(np.arange(matrix.size // 32))])


def multiply(opcode, a, b, c):
    """Each argument has a row for each lane. The product replaces c."""
    lines, groups = [], []
    for index, (name, array) in enumerate(zip("abc", (a, b, c), strict=True)):
        registers = [f"%r{4 * index + word}" for word in range(array[0].nbytes // 4)]
        lines.append(f"mad.wide.u32 %d1, %t, {array[0].nbytes}, %{name};")
        lines += [f"ld.global.b32 {each}, [%d1+{4 * n}];" for n, each in enumerate(registers)]
        groups.append("{" + ", ".join(registers) + "}")
    lines.append(f"mma.sync.aligned.{opcode} {groups[2]}, {', '.join(groups)};")
    lines += [f"st.global.b32 [%d1+{4 * n}], {each};" for n, each in enumerate(registers)]
    text = kernel("\n".join(lines), "a b c")
    assemble(text)
    assert launch(text, [a, b, c], 1, 32).matrix_instructions == 1


def small_integers(shape, dtype, seed):
    limits = np.iinfo(dtype) if np.dtype(dtype).itemsize == 1 else None
    low, high = (limits.min, limits.max + 1) if limits else (-8, 8)
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "types"),
    [
        ("m8n8k16", "s32.s8.s8.s32"),
        ("m16n8k16", "s32.u8.u8.s32"),
        ("m16n8k32", "s32.u8.s8.s32"),
        ("m16n8k32", "s32.s8.u8.s32"),
        ("m16n8k8", "f32.f16.f16.f32"),
        ("m16n8k16", "f32.f16.f16.f32"),
        ("m16n8k16", "f16.f16.f16.f16"),
        ("m16n8k4", "f32.tf32.tf32.f32"),
        ("m16n8k8", "f32.tf32.tf32.f32"),
    ],
)
def test_mma_follows_the_manual(shape, types):
    m, k = map(int, shape[1:].split("n8k"))
    _, *dtypes = (DTYPES[name] for name in types.split("."))
    a, b, c = map(small_integers, [(m, k), (k, 8), (m, 8)], dtypes, range(3))
    sums = fragments(c, c_layout)
    operands = fragments(a, A_LAYOUTS[shape, a.itemsize]), fragments(b, B_LAYOUTS[b.itemsize])
    multiply(f"{shape}.row.col.{types}", *operands, sums)
    np.testing.assert_array_equal(sums, fragments(a.astype(float) @ b + c, c_layout))


@pytest.mark.parametrize(("modifier", "expected"), [("", -(2**31) + 31), (".satfinite", 2**31 - 1)])
def test_integer_sums_wrap_or_saturate(modifier, expected):
    sums = np.full((32, 4), 2**31 - 1, np.int32)
    ones = np.ones((32, 16), np.int8), np.ones((32, 8), np.int8)
    multiply(f"m16n8k32.row.col{modifier}.s32.s8.s8.s32", *ones, sums)
    assert (sums == expected).all()


def test_tf32_drops_the_low_bits():
    sums = np.zeros((32, 4), np.float32)
    a, b = np.full((32, 2), 1 + 2**-10 + 2**-11, np.float32), np.ones((32, 1), np.float32)
    multiply("m16n8k4.row.col.f32.tf32.tf32.f32", a, b, sums)
    assert (sums == 4 * (1 + 2**-10)).all()


SHARED = "#gpu.address_space<workgroup>"


def copy_to_tile(name, type_):
    return f"""
    %{name}_rows = memref.dim %{name}, %0 : memref<{type_}>
    %{name}_columns = memref.dim %{name}, %1 : memref<{type_}>
    scf.for %i = %0 to %{name}_rows step %1 {{ scf.for %j = %0 to %{name}_columns step %1 {{
      %value = memref.load %{name}[%i, %j] : memref<{type_}>
      memref.store %value, %{name}_tile[%i, %j] : memref<{type_}, {SHARED}>
    }} }}"""


def convert_vector_to_gpu(module):
    PassManager.parse("any(convert-vector-to-gpu{use-nvgpu=true})").run(module.operation)
    for op in module.body.operations[0].regions[0].blocks[0].operations[0].regions[0].blocks[0]:
        if op.operation.name == "nvgpu.mma.sync" and str(op.operands[0].type.element_type) == "f32":
            op.attributes["tf32Enabled"] = ir.UnitAttr.get()


@pytest.mark.parametrize(
    ("element", "total", "k", "b_is_row_major"),
    [("i8", "i32", 32, False), ("f16", "f32", 16, False), ("f16", "f16", 16, True)]
    + [("f32", "f32", k, True) for k in (4, 8)],
)
def test_upstreams_own_fragments_give_the_product(element, total, k, b_is_row_major):
    """convert-vector-to-gpu chooses every lane's addresses here, for ldmatrix and for mma."""
    a_type, c_type = f"16x{k}x{element}", f"16x8x{total}"
    b_type = f"{k}x8x{element}" if b_is_row_major else f"8x{k}x{element}"
    transposed = ", permutation_map = affine_map<(k, n) -> (n, k)>" * b_is_row_major
    staging = copy_to_tile("a", a_type) + copy_to_tile("b", b_type)
    module = f"""
    gpu.func @k(%a: memref<{a_type}>, %b: memref<{b_type}>, %c: memref<{c_type}>)
        workgroup(%a_tile: memref<{a_type}, {SHARED}> {{llvm.align = 16}},
                  %b_tile: memref<{b_type}, {SHARED}> {{llvm.align = 16}}) kernel {{
      %0 = arith.constant 0 : index
      %1 = arith.constant 1 : index
      %lane = gpu.thread_id x
      %first = arith.cmpi eq, %lane, %0 : index
      scf.if %first {{ {staging} }}
      gpu.barrier
      %pad = ub.poison : {element}
      %c_pad = ub.poison : {total}
      %left = vector.transfer_read %a_tile[%0, %0], %pad {{in_bounds = [true, true]}}
          : memref<{a_type}, {SHARED}>, vector<{a_type}>
      %right = vector.transfer_read %b_tile[%0, %0], %pad {{in_bounds = [true, true]{transposed}}}
          : memref<{b_type}, {SHARED}>, vector<8x{k}x{element}>
      %sums = vector.transfer_read %c[%0, %0], %c_pad {{in_bounds = [true, true]}}
          : memref<{c_type}>, vector<{c_type}>
      %d = vector.contract {{iterator_types = ["parallel", "parallel", "reduction"],
          indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                           affine_map<(m, n, k) -> (m, n)>]}} %left, %right, %sums
          : vector<{a_type}>, vector<8x{k}x{element}> into vector<{c_type}>
      vector.transfer_write %d, %c[%0, %0] {{in_bounds = [true, true]}}
          : vector<{c_type}>, memref<{c_type}>
      gpu.return
    }}"""
    ptx = lower(module, convert_vector_to_gpu)
    dtype, sum_dtype = (DTYPES[name.replace("i", "s")] for name in (element, total))
    a, b, c = map(small_integers, [(16, k), (k, 8), (16, 8)], [dtype, dtype, sum_dtype], range(3))
    expected = a.astype(float) @ b + c
    assert launch(ptx, [a, b if b_is_row_major else b.T, c], 1, 32).matrix_instructions == 1
    assert "ldmatrix" in ptx and (".trans" in ptx) == (total == "f16")
    np.testing.assert_array_equal(c, expected)
