"""What the checks have found: said once when it is found, and again in the run's last lines."""

import logging
from collections.abc import Callable
from typing import Self

logger = logging.getLogger(__name__)

# These checks need the game's own process, so their findings arrive as its log records.
_SILENCE = "kerasrl.unity.silence"
_WORKERS_CHECKS = ("kerasrl.unity.cameras", _SILENCE)


def _resume_step_setting(step: int) -> str:
    return f"resume_step: {step} under checkpoint_settings"


class Findings:
    """Leaving the context repeats those that still hold, however the run has ended.

    Attributes:
        go_back: What the user would write to resume from the checkpoint of a step.
    """

    def __init__(self, go_back: Callable[[int], str] = _resume_step_setting) -> None:
        self.go_back = go_back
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

    def update(self, behavior: str, topic: str, text: str | None) -> None:
        """Takes a check's present finding. None withdraws an earlier one."""
        key = behavior, topic
        if text:
            self._standing[key] = text
            if key not in self._said:
                self._said.add(key)
                logger.warning("%s", text)
        elif self._standing.pop(key, None) and key not in self._withdrawn:
            self._withdrawn.add(key)
            logger.info("The warning about %s of '%s' no longer holds.", topic, behavior)

    def end_silence(self) -> None:
        """A game asks for decisions, though an earlier one, or an earlier Play, may not have."""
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
