"""Where a run's time went: `timers.json`, and the table at the end of a run."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from kerasrl.reporting.status import write_report
from kerasrl.reporting.summaries import Summary
from kerasrl.version import __version__

_MAX_GAUGES = 50_000
_ADVICE = {
    "game": "Try more --num-envs or --num-areas.",
    "acting": "Try smaller observations or a smaller network.",
    "learning": "Try a smaller network, fewer passes over the data, or threaded: true.",
    "saving": "Try a larger checkpoint_interval or a faster disk.",
}


@attrs.define
class _Timer:
    total: float = 0.0
    count: int = 0


class Timers:
    """Seconds by activity and, as a StatsWriter, the range of every statistic.

    Attributes:
        advice: What to try, by the activity that takes longest.
    """

    def __init__(self) -> None:
        self.advice = dict(_ADVICE)
        self._start_time = time.time()
        self._started = time.perf_counter()
        self._lock = threading.Lock()
        self._timers: dict[str, _Timer] = {}
        self._gauges: dict[str, dict[str, float]] = {}

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.add(name, time.perf_counter() - started)

    def add(self, name: str, seconds: float, count: int = 1) -> None:
        with self._lock:
            timer = self._timers.setdefault(name, _Timer())
            timer.total += float(seconds)
            timer.count += int(count)

    def write(self, summary: Summary) -> None:
        values = {**summary.scalars, "Step": summary.step, "Is Training": int(summary.is_training)}
        with self._lock:
            for tag, value in values.items():
                name = f"{summary.behavior}.{tag.replace('/', '.').replace(' ', '')}"
                self._set_gauge(f"{name}.mean", value)
                self._set_gauge(f"{name}.sum", summary.sums.get(tag, value))

    def close(self) -> None:
        """Nothing is held open; `save` writes the file."""

    def save(self, logs: Path) -> None:
        """Writes `timers.json`. A failure is only a warning."""
        timers, elapsed = self._snapshot()
        with self._lock:
            gauges = {name: dict(gauge) for name, gauge in self._gauges.items()}
        report: dict[str, Any] = {
            "name": "root",
            "gauges": gauges,
            "metadata": {
                "timer_format_version": "0.1.0",
                "start_time_seconds": str(int(self._start_time)),
                "end_time_seconds": str(int(time.time())),
                "python_version": sys.version,
                "command_line_arguments": " ".join(sys.argv),
                "kerasrl_version": __version__,
                "numpy_version": np.__version__,
            },
            "total": elapsed,
            "count": 1,
            "self": max(0.0, elapsed - sum(timer.total for timer in timers.values())),
            "children": {
                name: {"total": timer.total, "count": timer.count, "self": timer.total}
                for name, timer in timers.items()
            },
        }
        write_report(logs / "timers.json", report)

    def table(self) -> str:
        """Each activity's share of the run, and what to try about the largest."""
        timers, elapsed = self._snapshot()
        seconds = {name: timer.total for name, timer in timers.items() if timer.total > 0}
        # Activities that ran side by side can add up to more than the clock shows.
        whole = max(elapsed, sum(seconds.values()), 1e-9)
        rows = sorted(seconds.items(), key=lambda row: -row[1])
        if (other := whole - sum(seconds.values())) >= 0.005 * whole:
            rows.append(("other", other))
        lines = ["Where the time went:"]
        lines += [f"  {name:<10}{total:>10.1f} s{total / whole:>6.0%}" for name, total in rows]
        if bottleneck := next((name for name, _ in rows if name in _ADVICE), None):
            subject = "the game" if bottleneck == "game" else bottleneck
            lines.append(f"The bottleneck is {subject}. {self.advice[bottleneck]}")
        return "\n".join(lines)

    def _snapshot(self) -> tuple[dict[str, _Timer], float]:
        with self._lock:
            timers = {name: attrs.evolve(timer) for name, timer in self._timers.items()}
        return timers, time.perf_counter() - self._started

    def _set_gauge(self, name: str, value: float) -> None:
        if name in self._gauges or len(self._gauges) < _MAX_GAUGES:
            old = self._gauges.get(name, {"min": value, "max": value, "count": 0})
            self._gauges[name] = {
                "value": value,
                "min": min(old["min"], value),
                "max": max(old["max"], value),
                "count": old["count"] + 1,
            }
