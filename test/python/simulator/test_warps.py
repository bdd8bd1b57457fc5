"""Control flow, memory, and the instructions that cross lanes."""

import numpy as np
import pytest

from convoy.simulator import launch
from support.nvidia import assemble
from support.ptx import HEADER, kernel

LANE = np.arange(32)


def per_thread(body, threads=32, before=""):
    """What each thread leaves in %r1."""
    x = np.zeros(threads, np.int32)
    text = kernel(body + "mad.wide.u32 %d1, %t, 4, %x; st.global.b32 [%d1], %r1;", before=before)
    assemble(text)
    launch(text, [x], 1, threads)
    return x


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shfl.sync.up.b32 %r1, %t, 3, 0, -1;", np.where(LANE >= 3, LANE - 3, LANE)),
        ("shfl.sync.down.b32 %r1, %t, 3, 31, -1;", np.where(LANE < 29, LANE + 3, LANE)),
        ("shfl.sync.down.b32 %r1, %t, 1, 0x181f, -1;", np.where(LANE % 8 < 7, LANE + 1, LANE)),
        ("shfl.sync.bfly.b32 %r1, %t, 5, 31, -1;", LANE ^ 5),
        ("shfl.sync.idx.b32 %r1, %t, 2, 0x101f, -1;", LANE // 16 * 16 + 2),
        ("shfl.sync.up.b32 %r2|%p1, %t, 3, 0, -1; selp.u32 %r1, 1, 0, %p1;", LANE >= 3),
        ("setp.lt.u32 %p1, %t, 5; vote.sync.ballot.b32 %r1, %p1, -1;", 31),
        ("setp.lt.u32 %p1, %t, 5; vote.sync.any.pred %p2, %p1, -1; selp.u32 %r1, 7, 8, %p2;", 7),
        ("setp.lt.u32 %p1, %t, 5; vote.sync.all.pred %p2, %p1, -1; selp.u32 %r1, 7, 8, %p2;", 8),
        ("shr.u32 %r2, %t, 1; match.any.sync.b32 %r1, %r2, -1;", 3 << LANE // 2 * 2),
        ("redux.sync.add.s32 %r1, %t, -1;", LANE.sum()),
        ("sub.s32 %r2, %t, 9; redux.sync.min.s32 %r1, %r2, -1;", -9),
        ("mov.u32 %r1, %lanemask_lt;", (1 << LANE) - 1),
        ("mov.u32 %r1, 0; setp.lt.u32 %p1, %t, 3; @%p1 activemask.b32 %r1;", 7 * (LANE < 3)),
    ],
)
def test_collectives(body, expected):
    np.testing.assert_array_equal(per_thread(body), np.asarray(expected).astype(np.int32))


def test_each_lane_loops_for_as_long_as_it_needs():
    body = """mov.u32 %r1, 0; mov.u32 %r2, %t;
        AGAIN: add.u32 %r1, %r1, %r2; sub.u32 %r2, %r2, 1; setp.gt.s32 %p1, %r2, 0; @%p1 bra AGAIN;
        bar.sync 0;"""
    np.testing.assert_array_equal(per_thread(body, 70), np.arange(70).cumsum())


def test_a_jump_table():
    body = """rem.u32 %r2, %t, 3; TABLE: .branchtargets A, B, C; brx.idx %r2, TABLE;
        A: mov.u32 %r1, 10; bra END; B: mov.u32 %r1, 20; bra END; C: mov.u32 %r1, 30; END:"""
    np.testing.assert_array_equal(per_thread(body), 10 + LANE % 3 * 10)


def test_calls_and_a_global_table():
    before = """.global .align 4 .b8 table[8] = {3, 0, 0, 0, 5};
        .func (.param .b32 result) scale(.param .b32 value) {
            .reg .b32 %r<3>; ld.param.b32 %r1, [value]; ld.global.b32 %r2, [table+4];
            mul.lo.s32 %r1, %r1, %r2; st.param.b32 [result], %r1; ret; }"""
    call = """{ .param .b32 param0; .param .b32 retval0; st.param.b32 [param0], %r1;
        call.uni (retval0), scale, (param0); ld.param.b32 %r1, [retval0]; }"""
    body = f"mov.u32 %r1, %t; mov.u32 %r2, 1; {call} {call} add.u32 %r1, %r1, %r2;"
    np.testing.assert_array_equal(per_thread(body, before=before), LANE * 25 + 1)


def test_generic_pointers_reach_local_and_shared_memory():
    body = """.local .align 4 .b8 own[4]; .shared .align 4 .b8 tile[128];
        mov.u64 %d2, own; cvta.local.u64 %d3, %d2; st.local.b32 [%d2], -1;
        mov.u64 %d4, tile; mad.wide.u32 %d4, %t, 4, %d4; cvta.shared.u64 %d4, %d4;
        setp.lt.u32 %p1, %t, 9; selp.b64 %d5, %d3, %d4, %p1; st.b32 [%d5], %t;
        ld.local.s8 %r1, [%d2];"""
    np.testing.assert_array_equal(per_thread(body), np.where(LANE < 9, LANE, -1))


@pytest.mark.parametrize(
    ("operation", "dtype", "start", "expected"),
    [
        ("add.u32 %r1, [%x], %t", "int32", 1, 1 + 2 * 780),
        ("max.s32 %r1, [%x], %t", "int32", -5, 39),
        ("max.u32 %r1, [%x], %t", "int32", -5, -5),
        ("min.s64 %d1, [%x], -7", "int64", 0, -7),
        ("add.f32 %r1, [%x], 0f3F000000", "float32", 1, 41),
        ("cas.b32 %r1, [%x], %t, 1000", "int32", 7, 1000),
        ("inc.u32 %r1, [%x], 6", "int32", 0, 80 % 7),
    ],
)
def test_atomics(operation, dtype, start, expected):
    x = np.array([start], dtype)
    launch(kernel(f"atom.global.{operation};"), [x], 2, 40)
    assert x[0] == expected


def test_a_copy_fills_what_it_does_not_read_with_zeros():
    x = np.arange(1, 17 * 16 + 1).astype(np.uint8).reshape(17, 16)
    expected = x * (np.arange(16) < np.arange(17)[:, None])
    body = """.shared .align 16 .b8 tile[272]; mov.u64 %d2, tile;
        mad.wide.u32 %d1, %t, 16, %x; mad.wide.u32 %d2, %t, 16, %d2;
        cp.async.cg.shared.global [%d2], [%d1], 16, %t; cp.async.wait_all;
        ld.shared.v2.b64 {%d3, %d4}, [%d2]; st.global.v2.b64 [%d1], {%d3, %d4};"""
    launch(kernel(body), [x], 1, 17)
    np.testing.assert_array_equal(x, expected)


def test_three_dimensions_and_a_scalar_argument():
    steps = "".join(
        f"mov.u32 %a, %n{name}.{axis}; mov.u32 %b, %{name}.{axis}; mad.lo.u32 %i, %i, %a, %b;"
        for name in ("ctaid", "tid")
        for axis in "zyx"
    )
    text = f"""{HEADER} .entry k(.param .u64 x, .param .u32 base) {{
        .reg .b32 %a, %b, %i; .reg .b64 %d; mov.u32 %i, 0; {steps}
        ld.param.u64 %d, [x]; ld.param.u32 %a, [base]; add.u32 %a, %a, %i;
        mad.wide.u32 %d, %i, 4, %d; st.global.b32 [%d], %a; }}"""
    x = np.zeros(24 * 60, np.int32)
    launch(text, [x, np.int32(100)], (2, 3, 4), (5, 4, 3))
    np.testing.assert_array_equal(x, 100 + np.arange(x.size))
