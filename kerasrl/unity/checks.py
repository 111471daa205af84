"""Notices a game that asks for no decision, and cameras that render nothing."""

import logging
import threading
from collections.abc import Callable

import numpy as np

from kerasrl.data.specs import SensorKind, SensorSpec

silence_logger = logging.getLogger(f"{__name__}.silence")
camera_logger = logging.getLogger(f"{__name__}.cameras")

TICK_SECONDS = 1.0
FIRST_TICKS = 15
LATER_TICKS = 60
STILL_EXCHANGES = 200


class SilenceWatch:
    """Warns once of a game that never asks, and once of one that has stopped asking.

    Args:
        is_awaited: Whether somebody is there to answer the game.
        timeout: The seconds after which a player is given up. None for the Editor, which never is.
    """

    def __init__(self, is_awaited: Callable[[], bool], *, timeout: float | None) -> None:
        self._is_awaited = is_awaited
        half_of_timeout = FIRST_TICKS if timeout is None else timeout / 2 / TICK_SECONDS
        self._first_ticks = max(1, int(min(FIRST_TICKS, half_of_timeout)))
        self._has_stopped_before = False
        self._ticks = 0
        self._has_decided = self._is_warning = False
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="kerasrl-silence", daemon=True).start()

    def note_decision(self) -> None:
        self._ticks, self._has_decided = 0, True
        if self._is_warning:
            self._is_warning = False
            silence_logger.info(
                "The game is asking for decisions, so that warning no longer holds."
            )

    def tick(self) -> None:
        """Counts a tick of waiting. The clock is not read, so a sleeping laptop is no silence."""
        if not self._is_awaited():
            return
        self._ticks += 1
        if not self._has_decided and self._ticks == self._first_ticks:
            self._is_warning = True
            silence_logger.warning(
                "The game has connected, but no agent has asked for a decision in %g s. Add a "
                "Decision Requester to the agent, or call RequestDecision. Check that the agent "
                "is active, that its Behavior Type is Default, and that the game is not paused.",
                self._ticks * TICK_SECONDS,
            )
        elif self._has_decided and self._ticks == LATER_TICKS and not self._has_stopped_before:
            self._is_warning = self._has_stopped_before = True
            silence_logger.warning(
                "The run is waiting: no agent has asked for a decision in %g s. Unless the game "
                "is paused, check that agents are enabled again after they are disabled or "
                "destroyed, and that Run In Background is on in the Player settings.",
                self._ticks * TICK_SECONDS,
            )

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(TICK_SECONDS):
            self.tick()


class StillCameraCheck:
    """Warns of a camera whose picture never changes. It watches each until its first change."""

    def __init__(
        self, behavior: str, sensors: tuple[SensorSpec, ...], first: tuple[np.ndarray, ...]
    ) -> None:
        self._behavior, self._sensors = behavior, sensors
        self._exchanges = 0
        self._pictures = {
            index: first[index][0]
            for index, sensor in enumerate(sensors)
            if sensor.kind is SensorKind.IMAGE
        }

    def look(self, observations: tuple[np.ndarray, ...]) -> None:
        if not self._pictures:
            return
        self._pictures = {
            index: picture
            for index, picture in self._pictures.items()
            if _shows_nothing_new(observations[index], picture)
        }
        self._exchanges += 1
        if self._exchanges == STILL_EXCHANGES:
            for index in self._pictures:
                camera_logger.warning(
                    "%s: the picture of sensor %r has not changed in %d steps. Cameras render "
                    "nothing with --no-graphics or --no-graphics-monitor, or in a server build. "
                    "Train without those; on a machine with no screen, under xvfb-run.",
                    self._behavior,
                    self._sensors[index].name or f"obs_{index}",
                    STILL_EXCHANGES,
                )
            self._pictures = {}


def _shows_nothing_new(pictures: np.ndarray, first: np.ndarray) -> bool:
    """Whether the pictures equal the first, or are blank. A stack of blank ones starts black."""
    return bool((pictures == first).all() or (pictures == pictures[:, :1, :1]).all())
