import logging
import re
from types import SimpleNamespace

import psutil
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.learners import replay_feed
from kerasrl.learners.replay_feed import sized_replay
from kerasrl.system.machine import MemoryLimit
from tests.data.tables import Segment, make_table
from tests.learners.bench import behavior, make_setup

# A row has 9,933 bytes of observation, 12 of actions, 8 of rewards and 47 of marks: 10 kB.
SPEC = BehaviorSpec((SensorSpec("camera", (77, 129, 1), "uint8"),), ActionSpec(3))


@pytest.fixture
def sized(monkeypatch, caplog):
    def make(share, *, total, free=10**12, limits=(), buffer_size=10**6, max_steps=10**7):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=total))
        monkeypatch.setattr(replay_feed, "memory_limits", lambda: limits)
        monkeypatch.setattr(replay_feed, "free_memory", lambda: free)
        other = {"max_steps": max_steps, "time_horizon": 4}
        settings = behavior("sac", other=other, batch_size=8, buffer_size=buffer_size)
        caplog.clear()
        with caplog.at_level(logging.INFO, "kerasrl"):
            return sized_replay(make_setup(settings, SPEC), share)

    return make


@pytest.mark.parametrize(
    ("limits", "rows"),
    [
        pytest.param([], 400_000, id="a quarter of the machine"),
        pytest.param([MemoryLimit(2**62, 2**62)], 400_000, id="no real limit"),
        pytest.param([MemoryLimit(4 * 10**9, 3 * 10**9)], 100_000, id="a quarter of the limit"),
        pytest.param([MemoryLimit(4 * 10**9, 10**9)], 60_000, id="0.6 of what is left of it"),
        pytest.param([MemoryLimit(10**9, -1)], 16, id="one batch at least"),
    ],
)
def test_it_takes_its_share_of_the_smallest_limit(sized, caplog, limits, rows):
    assert sized(0.25, total=16 * 10**9, limits=limits).ring.limit == rows
    assert f"the latest {rows * 4 // 5} steps" in caplog.text  # Four steps take five rows.


def test_short_episodes_do_not_take_it_past_its_share(sized):
    replay = sized(0.25, total=4 * 10**6)
    replay.add(make_table([Segment(1, "terminated")] * 80, SPEC))
    assert (replay.rows.observations[0].shape[0], replay.usable_steps) == (100, 50)


def test_a_replay_that_needs_other_programs_ram_is_announced(sized, caplog):
    machine = {"share": replay_feed.MAX_RAM_SHARE, "total": 64e9, "free": 8e9}
    sized(**machine, buffer_size=2 * 10**6)
    assert "25.0 GB, but only 8.0 GB" in caplog.text

    sized(**machine, buffer_size=int(re.search(r"buffer_size to (\d+)", caplog.text)[1]))
    assert not caplog.text
    sized(**machine, buffer_size=10**9, max_steps=10**5)
    assert not caplog.text
