"""The event that a behavior's game has changed, and what a learner may keep of the old one."""

from collections.abc import Callable
from typing import Literal

import attrs
import numpy as np


@attrs.frozen(eq=False, kw_only=True)
class PlayedSteps:
    """N single steps in any order, with the raw values that `Rows` holds."""

    observations: tuple[np.ndarray, ...]  # per sensor [N, *shape]
    continuous_actions: np.ndarray  # [N, K] in the policy's units
    discrete_actions: np.ndarray  # [N, D]
    next_observations: tuple[np.ndarray, ...]
    terminated: np.ndarray  # [N] bool; a true end, not a time limit
    rewards: np.ndarray  # [N] own plus group reward, unscaled


Relabel = Callable[[PlayedSteps], tuple[np.ndarray, np.ndarray]]
"""Takes old steps. Returns their [N] rewards in the new game, and a [N] mask of those to trust."""


@attrs.frozen(kw_only=True)
class GameChange:
    """A change of one behavior's game. Its old scores do not compare, and its steps may be stale.

    Attributes:
        cause: "play" if its steps have shown the change, or the user has stated it. "lesson" if
            a lesson was passed, and "settings" if a resume has other environment settings. With
            those two, nothing is known about the old steps. "scoring" if they all hold, and only
            scores differ, as under another time limit or `evaluation` section.
        new_steps: How many of the behavior's newest steps were played in the new game.
        rewards_changed: The same steps earn other rewards.
        dynamics_changed: The same actions lead to other places.
        is_reversal: What paid best no longer does, so the old policy is worse than none.
        relabel: None if the rewards are unchanged, or no old step can be kept.
    """

    cause: Literal["play", "lesson", "settings", "scoring"] = "play"
    new_steps: int = 0
    rewards_changed: bool = False
    dynamics_changed: bool = False
    is_reversal: bool = False
    relabel: Relabel | None = None
