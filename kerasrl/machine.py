"""What this process may use of its machine."""

import contextlib
import math
import os
import re
import sys
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
# The limit, the use and the statistics, in cgroups version 2 and 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)


def cpu_count() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(cores, _cpu_quota() or cores)


def _cpu_quota() -> int | None:
    """The limit of cgroups version 2 or 1, in whole cores. Neither os nor psutil reads it."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
            text = " ".join((_CGROUP / name).read_text(encoding="utf-8") for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return None


def free_memory() -> int:
    """The bytes that this process may still take, given its container's limit and `ulimit -v`."""
    limits = [psutil.virtual_memory().available, _free_in_container(), _free_address_space()]
    return max(0, min(limit for limit in limits if limit is not None))


def _free_in_container() -> int | None:
    for names in _MEMORY_FILES:
        with contextlib.suppress(OSError, ValueError):  # No such file, or a limit of "max".
            limit, used, statistics = ((_CGROUP / x).read_text(encoding="utf-8") for x in names)
            # Cached files count as used, but give way. Version 1 lists the totals last.
            cached = dict(re.findall(r"(?m)^(?:total_)?((?:in)?active_file) (\d+)$", statistics))
            return int(limit) - int(used) + sum(map(int, cached.values()))
    return None


def _free_address_space() -> int | None:
    if sys.platform == "linux":
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            return int(limit - process.memory_info().vms)
    return None
