import numpy as np
import pytest

from scripts.benchmarking.vector import rate_of_whole_cycles


@pytest.mark.parametrize("calls", [48, 53, 59])
def test_the_rate_does_not_depend_on_where_in_a_cycle_the_run_ends(calls):
    # Ten calls of 16 steps take 0.1 s each, and an update 3 s: 160 steps in 4 s.
    seconds = np.full(calls, 0.1)
    seconds[10::10] += 3
    seconds[1] += 50  # compiling
    log = list(zip(seconds.cumsum(), 16 * np.arange(1, calls + 1), strict=True))
    assert rate_of_whole_cycles(log) == pytest.approx(40)
