"""Writes `training_status.json`, which tells scripts about checkpoints, lessons and ratings.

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

STATUS = "training_status.json"
_METADATA = {"stats_format_version": "0.3.0", "kerasrl_version": __version__}


class TrainingStatus:
    """The file's values, by behavior or parameter name. Any thread may use it."""

    def __init__(self, logs: Path) -> None:
        self._path = logs / STATUS
        self._lock = threading.Lock()
        self._writing = threading.Lock()  # Apart, so that `set` never waits for the disk.
        self._sections = read_sections(self._path)
        self._is_failing = False

    def get(self, name: str, key: str) -> Any:
        with self._lock:
            return self._sections.get(name, {}).get(key)

    def set(self, name: str, key: str, value: Any) -> None:
        """Sets a value, or removes the key if it is None."""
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
    """Replaces NaN and infinity, which other languages' JSON parsers refuse, by null."""
    text = json.dumps(report, default=lambda numpy_scalar: numpy_scalar.item())
    return json.loads(text, parse_constant=lambda _: None)


def read_sections(path: Path) -> dict[str, dict[str, Any]]:
    """Returns a status file's section for each behavior and parameter, or else nothing."""
    try:
        earlier = json.loads(path.read_bytes())
        return {name: section for name, section in earlier.items() if isinstance(section, dict)}
    except (OSError, ValueError, AttributeError, RecursionError):
        return {}
