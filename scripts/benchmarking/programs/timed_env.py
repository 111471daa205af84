"""Registers Timed-v0: any Gymnasium environment, which logs its progress whoever trains on it."""

import functools
import json
import time
from pathlib import Path
from typing import Any

import gymnasium

from ..progress import LOG

_NOTE_EVERY = 256


class ProgressLog:
    """Logs progress as the stand-in player does, into the working directory."""

    def __init__(self) -> None:
        self.decisions = 0
        self._file = Path(LOG).open("w", buffering=1, encoding="utf-8")  # noqa: SIM115

    def note(self, **facts: float) -> None:
        row = {"time": time.time(), "decisions": self.decisions, **facts}
        self._file.write(json.dumps(row) + "\n")


_shared_log = functools.cache(ProgressLog)


class Timed(gymnasium.Wrapper):
    """All copies in a process count their steps together."""

    def __init__(self, env_id: str) -> None:
        super().__init__(gymnasium.make(env_id, disable_env_checker=True))
        self._log = _shared_log()
        self._score = 0.0

    def reset(self, **arguments: Any) -> Any:
        self._score = 0.0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        if self._log.decisions % _NOTE_EVERY == 0:
            self._log.note()
        _, reward, terminated, truncated, _ = result = self.env.step(action)
        self._log.decisions += 1
        self._score += float(reward)
        if terminated or truncated:
            self._log.note(score=self._score)
        return result


gymnasium.register("Timed-v0", lambda **given: Timed(**given), order_enforce=False)
