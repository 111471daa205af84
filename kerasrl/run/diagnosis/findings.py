"""The protocol of a check, and the findings, which are logged once and again as the run ends."""

import logging
from collections.abc import Callable
from typing import Protocol, Self

import attrs

from kerasrl.data.specs import BehaviorSpec
from kerasrl.rollout.requests import Rollout
from kerasrl.settings import BehaviorSettings

logger = logging.getLogger(__name__)

# These checks need the game's own process, so their findings arrive as its log records.
_SILENCE = "kerasrl.unity.checks.silence"
_WORKERS_CHECKS = ("kerasrl.unity.checks.cameras", _SILENCE)

FEWEST_STEPS = 1000  # before it means anything that something has never happened


class Check(Protocol):
    """Watches one behavior for one mistake. It goes by counts, never by the clock.

    Attributes:
        is_dead_end: More steps will not mend what it finds.
    """

    topic: str
    is_dead_end: bool

    def look(self, rollout: Rollout) -> None:
        """Sees each rollout while the behavior trains, and changes nothing in it."""

    def finding(self, *, is_over: bool) -> str | None:
        """Returns the evidence and the remedy, for as long as they hold.

        Args:
            is_over: No more evidence will come, so there is no use in waiting for it.
        """


class TrainerView(Protocol):
    """What the checks need of a trainer."""

    name: str
    settings: BehaviorSettings
    step: int
    first_step: int

    @property
    def updates(self) -> int: ...

    @property
    def is_training(self) -> bool: ...


@attrs.frozen
class Subject:
    """A behavior that learns, as its checks know it."""

    name: str
    spec: BehaviorSpec
    settings: BehaviorSettings
    is_unity: bool

    def terms(self, *, unity: str, python: str) -> str:
        """Returns the remedy that fits the user's kind of environment."""
        return unity if self.is_unity else python

    def patience(self, steps: int) -> int:
        """Returns the steps to wait for something rare: `steps`, or half of a shorter run."""
        return max(FEWEST_STEPS, min(steps, self.settings.max_steps // 2))


def _resume_step_setting(step: int) -> str:
    return f"resume_step: {step} under checkpoint_settings"


class Findings:
    """Logs what the checks find. Leaving the context repeats the findings that still hold.

    Attributes:
        go_back: What the user would write to resume from the checkpoint of a step.
    """

    def __init__(self, go_back: Callable[[int], str] = _resume_step_setting) -> None:
        self.go_back = go_back
        self._dead_ends: set[tuple[str, str]] = set()
        self._standing: dict[tuple[str, str], str] = {}
        self._said: set[tuple[str, str]] = set()
        self._withdrawn: set[tuple[str, str]] = set()
        self._from_workers: dict[str, list[str]] = {}

    def __enter__(self) -> Self:
        for name in _WORKERS_CHECKS:
            logging.getLogger(name).addFilter(self._overhear)
        return self

    def __exit__(self, *_: object) -> None:
        for name in _WORKERS_CHECKS:
            logging.getLogger(name).removeFilter(self._overhear)
        texts = [text for heard in self._from_workers.values() for text in heard]
        texts += [self._standing[key] for key in sorted(self._standing)]
        if texts:
            logger.warning("Found during this run:%s", "".join(f"\n  - {x}" for x in texts))

    def is_stuck(self, behavior: str) -> bool:
        """Whether a finding stands that more steps will not mend."""
        return any(name == behavior for name, _ in self._dead_ends & self._standing.keys())

    def update(
        self, behavior: str, topic: str, text: str | None, *, is_dead_end: bool = False
    ) -> None:
        """Takes a check's present finding. None withdraws an earlier one."""
        key = behavior, topic
        if is_dead_end:
            self._dead_ends.add(key)
        if text:
            self._standing[key] = text
            if key not in self._said:
                self._said.add(key)
                logger.warning("%s", text)
        elif self._standing.pop(key, None) and key not in self._withdrawn:
            self._withdrawn.add(key)
            logger.info("The warning about %s of '%s' no longer holds.", topic, behavior)

    def forget(self, behavior: str, topic: str) -> None:
        """Drops a finding in silence, as its check starts anew. A dead end may be logged again."""
        self._standing.pop((behavior, topic), None)
        self._said -= self._dead_ends & {(behavior, topic)}

    def end_silence(self) -> None:
        """Drops the warning of a silent game, since one has asked for a decision."""
        self._from_workers.pop(_SILENCE, None)

    def _overhear(self, record: logging.LogRecord) -> bool:
        """Lets only one worker's copy of a warning pass. Any lesser record withdraws them."""
        if record.levelno < logging.WARNING:
            return bool(self._from_workers.pop(record.name, None))
        heard, text = self._from_workers.setdefault(record.name, []), record.getMessage()
        if text in heard:
            return False
        heard.append(text)
        return True
