"""What a check is, and what it may know of a behavior."""

from typing import Protocol

import attrs

from kerasrl.acting.orders import Delivery
from kerasrl.settings import BehaviorSettings
from kerasrl.spaces.specs import BehaviorSpec

FEWEST_STEPS = 1000
"""That something has never happened in fewer says nothing."""


class Check(Protocol):
    """Watches one behavior for one mistake. It goes by counts, never by the clock."""

    topic: str

    def look(self, delivery: Delivery) -> None:
        """Sees each delivery while the behavior trains, and changes nothing in it."""

    def finding(self, *, is_over: bool) -> str | None:
        """The evidence and the remedy, for as long as they hold.

        Args:
            is_over: No more evidence will come, so there is no use in waiting for it.
        """


class Progress(Protocol):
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
        """The remedy that fits the user's kind of environment."""
        return unity if self.is_unity else python

    def patience(self, steps: int) -> int:
        """How long to wait for something rare. A short run is told half way through."""
        return max(FEWEST_STEPS, min(steps, self.settings.max_steps // 2))
