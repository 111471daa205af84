"""Names the machine that the figures come from."""

import contextlib
import platform
from pathlib import Path

import psutil

from kerasrl.machine import cpu_count


def describe_hardware() -> str:
    memory = psutil.virtual_memory().total / 1e9
    system = f"{platform.system()} {platform.machine()}"
    return f"{_processor()}, {cpu_count()} logical cores, {memory:.0f} GB of memory, {system}"


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "An unnamed processor"
