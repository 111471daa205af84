"""Measures the cores and RAM that this process may use, and recognizes a lack of RAM."""

import contextlib
import itertools
import math
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from kerasrl.errors import TrainingError, UserCodeError

_CGROUP = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# The root, the limit, the use and the statistics, in cgroups version 2 and 1.
_MEMORY_FILES = (
    (".", "memory.max", "memory.current", "memory.stat"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat"),
)

_TENSORFLOW = re.compile("(OOM when|Out of memory).*")  # among many lines about the graph
_ONNXRUNTIME = re.compile("bad.alloc|Failed to allocate memory")


class MemoryLimit(NamedTuple):
    total: int
    free: int


def cpu_count() -> int:
    """Returns the cores that this process may use, given its affinity and its container."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(cores, _cpu_quota() or cores)


def _cpu_quota() -> int | None:
    """Returns the limit of cgroups version 2 or 1, in cores. Neither os nor psutil reads it."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
            text = " ".join((_CGROUP / name).read_text(encoding="utf-8") for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return None


def free_memory() -> int:
    """Returns the bytes of RAM that this process may still take, given all its limits."""
    return max(0, min([psutil.virtual_memory().available, *(x.free for x in memory_limits())]))


def memory_limits() -> list[MemoryLimit]:
    """Returns the limits that end this process however much RAM the machine has."""
    return [*_cgroup_limits(), *_process_limits()]


def _cgroup_limits() -> Iterator[MemoryLimit]:
    """Yields the limits of our cgroup and its parents: a container's, Slurm's or systemd's."""
    try:
        groups = re.findall(r"(?m)^\d+:(?:memory)?:/(.*)$", _OWN_CGROUPS.read_text("utf-8"))
    except OSError:
        groups = []
    folders = {Path(), *(x for group in groups for x in (Path(group), *Path(group).parents))}
    for folder, (root, *names) in itertools.product(folders, _MEMORY_FILES):
        with contextlib.suppress(OSError, ValueError):  # No such file, or a limit of "max".
            limit, used, statistics = (
                (_CGROUP / root / folder / x).read_text("utf-8") for x in names
            )
            # Cached files count as used, but give way. Version 1 lists the totals last.
            cached = dict(re.findall(r"(?m)^(?:total_)?((?:in)?active_file) (\d+)$", statistics))
            yield MemoryLimit(int(limit), int(limit) - int(used) + sum(map(int, cached.values())))


def _process_limits() -> Iterator[MemoryLimit]:
    """Yields the limits of `ulimit -v` and `ulimit -d`."""
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                yield MemoryLimit(limit, limit - taken)


@contextlib.contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """Turns any error that reports a lack of RAM into a TrainingError with advice."""
    try:
        yield
    except Exception as error:
        detail = describe_lack_of_memory(error)
        if detail is None:
            raise
        raise TrainingError(
            f"Memory ran out. {detail}. Lower hyperparameters.buffer_size or batch_size, run "
            "fewer environments, make the observations smaller, or close other programs."
        ) from error


def describe_lack_of_memory(error: BaseException) -> str | None:
    """Returns one line on the failed allocation, or None if `error` has another cause."""
    if isinstance(error, UserCodeError) and error.__cause__:
        # Whoever asks next finds the RAM gone, so the user's code may not be to blame.
        detail = describe_lack_of_memory(error.__cause__)
        frames = traceback.extract_tb(error.__cause__.__traceback__)
        if detail and frames:
            return f"{detail}, at line {frames[-1].lineno} of {frames[-1].filename}"
        return detail
    text = str(error)
    if isinstance(error, MemoryError):
        return _last_line(text)
    kind = type(error)  # Known by name, since workers do not import TensorFlow.
    if kind.__name__ == "ResourceExhaustedError":
        found = _TENSORFLOW.search(text)
        return found[0].rstrip(".") if found else "TensorFlow could not allocate memory"
    if kind.__module__.startswith("onnxruntime") and _ONNXRUNTIME.search(text):
        return "onnxruntime could not allocate memory"
    return None


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".") or "An allocation failed"
