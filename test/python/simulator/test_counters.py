"""Sectors and bank conflicts, on the access patterns whose costs NVIDIA documents."""

import numpy as np
import pytest

from convoy.simulator import launch
from support.ptx import kernel

LOADS = {
    1: "u8 %r1",
    4: "b32 %r1",
    8: "v2.b32 {%r1, %r2}",
    16: "v4.b32 {%r1, %r2, %r3, %r4}",
}
TILE = ".shared .align 128 .b8 tile[8192]; mov.u64 %d2, tile;"


def count(body):
    return launch(kernel(body), [np.zeros(8192, np.uint8)], 1, 32)


@pytest.mark.parametrize(
    ("size", "stride", "offset", "sectors"),
    [(4, 4, 0, 4), (4, 4, 4, 5), (4, 0, 0, 1), (4, -4, 124, 4), (4, 128, 0, 32), (16, 16, 0, 16)],
)
def test_sectors(size, stride, offset, sectors):
    body = f"mad.wide.s32 %d1, %t, {stride}, %x; ld.global.{LOADS[size]}, [%d1+{offset}];"
    counters = count(body + "st.global.u8 [%x], %r1;")
    assert (counters.load_sectors, counters.load_bytes) == (sectors, 32 * size)
    assert (counters.store_sectors, counters.store_bytes) == (1, 32)
    assert counters.coalescing == (size + 1) / (sectors + 1)


@pytest.mark.parametrize(
    ("size", "stride", "conflicts"),
    [
        *[(1, 1, 0), (4, 0, 0), (4, 4, 0), (4, 12, 0), (4, 132, 0), (8, 8, 0), (16, 16, 0)],
        *[(4, 8, 1), (4, 128, 31), (8, 16, 2), (16, 32, 4), (16, 128, 28), (16, 144, 0)],
    ],
)
def test_bank_conflicts(size, stride, conflicts):
    counters = count(f"{TILE} mad.wide.u32 %d1, %t, {stride}, %d2; ld.shared.{LOADS[size]}, [%d1];")
    assert (counters.shared_requests, counters.bank_conflicts) == (1, conflicts)


@pytest.mark.parametrize(("row_bytes", "conflicts"), [(16, 0), (64, 4 * 3), (80, 0), (128, 4 * 7)])
def test_bank_conflicts_of_ldmatrix(row_bytes, conflicts):
    load = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1, %r2, %r3, %r4}, [%d1];"
    assert (
        count(f"{TILE} mad.wide.u32 %d1, %t, {row_bytes}, %d2; {load}").bank_conflicts == conflicts
    )


def test_lanes_reconverge_after_a_rotated_loop_and_a_cold_block():
    counters = count("""
        mov.u32 %r1, 0; bra HEAD;
        LATCH: add.u32 %r1, %r1, 1; setp.gt.u32 %p1, %r1, %t; @%p1 bra DONE;
        HEAD: setp.eq.u32 %p2, %r1, 3; @%p2 bra COLD; bra LATCH;
        DONE: mad.wide.u32 %d1, %t, 4, %x; st.global.b32 [%d1], %r1; ret;
        COLD: add.u32 %r2, %r2, 1; bra LATCH;""")
    assert counters.store_sectors == 4
