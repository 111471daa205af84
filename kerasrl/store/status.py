"""`training_status.json`, which tells scripts about checkpoints, lessons and ratings.

A resume never depends on this file: the saves hold everything.
"""

import json
import logging
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kerasrl.system.files import write_atomically
from kerasrl.version import __version__

logger = logging.getLogger(__name__)

_METADATA = {"stats_format_version": "0.3.0", "kerasrl_version": __version__}


class TrainingStatus:
    """Values by behavior or parameter name. Any thread may use it."""

    def __init__(self, logs: Path) -> None:
        self._path = logs / "training_status.json"
        self._lock = threading.Lock()
        self._writing = threading.Lock()  # Apart, so that `set` never waits for the disk.
        self._sections = _read_sections(self._path)
        self._is_failing = False

    def get(self, name: str, key: str) -> Any:
        with self._lock:
            return self._sections.get(name, {}).get(key)

    def set(self, name: str, key: str, value: Any) -> None:
        """A value of None removes the key."""
        with self._lock:
            if value is None:
                self._sections.get(name, {}).pop(key, None)
            else:
                self._sections.setdefault(name, {})[key] = value

    def write(self) -> None:
        """Replaces the file. A failure is a warning, given once until a write works again."""
        with self._writing:
            with self._lock:
                report = {name: dict(section) for name, section in self._sections.items()}
            report["metadata"] = report.pop("metadata", {}) | _METADATA
            self._is_failing = not write_report(self._path, report, quietly=self._is_failing)


def write_report(path: Path, report: Mapping[str, Any], *, quietly: bool = False) -> bool:
    """Writes JSON that a run can do without, and tells whether that worked."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(_strict(report), indent=4) + "\n")
    except OSError as error:
        if not quietly:
            logger.warning("Could not write %s: %s.", path, error.strerror or error)
        return False
    return True


def _strict(report: Mapping[str, Any]) -> Any:
    """With null for NaN and infinity, which other languages' JSON parsers refuse."""
    text = json.dumps(report, default=lambda numpy_scalar: numpy_scalar.item())
    return json.loads(text, parse_constant=lambda _: None)


def _read_sections(path: Path) -> dict[str, dict[str, Any]]:
    """What an earlier process wrote, so that a behavior which has not reappeared stays listed."""
    try:
        earlier = json.loads(path.read_bytes())
        return {name: section for name, section in earlier.items() if isinstance(section, dict)}
    except (OSError, ValueError, AttributeError, RecursionError):
        return {}
