"""Nothing here takes much memory: what is free is made up."""

import re
import sys
from types import SimpleNamespace

import psutil
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.learners.ppo import buffer as rollout_memory
from kerasrl.learners.ppo.buffer import BufferSizeCheck
from kerasrl.system import machine
from tests.learners.bench import behavior, make_setup

SPEC = BehaviorSpec((SensorSpec("camera", (100, 100, 1), "uint8"),), ActionSpec(1))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has these limits")


@pytest.fixture
def free(monkeypatch):
    free = SimpleNamespace(memory=8e9, swap=0)
    monkeypatch.setattr(rollout_memory, "free_memory", lambda: free.memory)
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=free.swap))
    return free


def weigh(buffer_size, max_steps=10**7):
    other = {"max_steps": max_steps, "time_horizon": 4}
    settings = behavior("ppo", other=other, buffer_size=buffer_size)
    return BufferSizeCheck(make_setup(settings, SPEC, name="Eye"))


@pytest.mark.usefixtures("free")
def test_a_buffer_that_will_not_fit_is_announced_with_a_size_that_would(caplog):
    weigh(400_000)

    # In segments of 4, they are 500,000 pictures of 10 kB, and the update makes a second copy.
    # Rollouts under way and the other columns add some 0.2 GB.
    assert "'Eye', a buffer of 400000 steps will take 10.2 GB, but only 8.0 GB" in caplog.text
    fitting = int(re.search(r"buffer_size to (\d+)", caplog.text)[1])
    assert 200_000 < fitting < 320_000
    caplog.clear()
    weigh(fitting)
    weigh(10**9, max_steps=400_000)  # It never fills, so it is never copied.
    assert not caplog.text


@linux_only
def test_a_buffer_stops_growing_while_there_is_room_for_a_save(free):
    memory = weigh(10**6)
    free.memory = 700e6
    memory.note_stored(10_000)
    free.memory = 500e6
    with pytest.raises(MemoryError, match=r"'Eye' holds 0\.2 GB"):
        memory.note_stored(10_000)


@linux_only
def test_an_update_needs_room_for_a_copy_in_memory_or_swap(free):
    memory = weigh(10**5)
    memory.note_stored(100_000)  # 1 GB
    free.memory = 1e9
    with pytest.raises(MemoryError, match=r"needs 1\.3 GB more, but 1\.0 GB"):
        memory.make_room_for_update()
    free.swap = 1e9
    memory.make_room_for_update()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8000),
        ({"max": "max\n", "current": "700\n", "stat": ""}, 8000),
        ({"max": "9000000\n", "current": "700\n", "stat": ""}, 8000),
        ({"max": "1000\n", "current": "700\n", "stat": "active_file 5\ninactive_file 20\n"}, 325),
        (
            {
                "limit_in_bytes": "1000\n",
                "usage_in_bytes": "700\n",
                "stat": "inactive_file 1\ntotal_inactive_file 20\n",
            },
            320,
        ),
    ],
)
def test_free_memory_keeps_to_the_containers_limit(files, expected, tmp_path, monkeypatch):
    folder = tmp_path / "memory" if "limit_in_bytes" in files else tmp_path
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / f"memory.{name}").write_text(text, encoding="utf-8")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8000))
    assert machine.free_memory() == expected


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("max", "current")),
        ("4:memory:/job", "memory/job", ("limit_in_bytes", "usage_in_bytes")),
    ],
)
def test_free_memory_keeps_to_a_limit_on_the_way_to_its_own_group(
    line, folder, names, tmp_path, monkeypatch
):
    (tmp_path / folder).mkdir(parents=True)
    for name, text in zip((*names, "stat"), ("1000", "700", ""), strict=True):
        (tmp_path / folder / f"memory.{name}").write_text(text, encoding="utf-8")
    (tmp_path / "own").write_text(f"5:devices:/other\n{line}\n", encoding="utf-8")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert machine.free_memory() == 300


@linux_only
@pytest.mark.parametrize(("kind", "expected"), [("RLIMIT_AS", 2000), ("RLIMIT_DATA", 4000)])
def test_free_memory_keeps_to_ulimit(kind, expected, monkeypatch):
    limits = {getattr(psutil, kind): 5000}
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, x: (limits.get(x, -1), -1))
    used = SimpleNamespace(vms=3000, data=1000)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: used)
    assert machine.free_memory() == expected
