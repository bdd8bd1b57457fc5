import pytest

from support.op_batch import Batch, compiled
from support.op_cases import CASES


@pytest.mark.parametrize("fill", CASES)
def test_ops_match_the_interpreter(fill):
    with Batch() as batch:
        fill(batch)
    batch.check(compiled)
