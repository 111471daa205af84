"""Says, before training starts, when a learner cannot reach the actions that are on offer."""

import logging
import math

from kerasrl.errors import ConfigError
from kerasrl.networks.policy import SQUASHED_HEADS
from kerasrl.settings import BehaviorSettings
from kerasrl.spaces.specs import ActionSpec

logger = logging.getLogger(__name__)

_EXPLORED_DEVIATIONS = 3
_REMEDY = (
    "Give the action_space the finite bounds that the task needs: gymnasium.spaces.Box(low, high)."
)
_CLIP_ACTION = "If a ClipAction wrapper hides the bounds, remove it: kerasrl clips actions itself."


def check_action_bounds(
    behavior: str, actions: ActionSpec, settings: BehaviorSettings, *, is_resumed: bool
) -> None:
    """An action that lacks a bound is not scaled, so it stays where the policy puts it.

    Raises:
        ConfigError: For a new run whose head is squashed. One that has begun may go on.
    """
    algorithm = settings.algorithm
    for index, (low, high) in enumerate(zip(actions.low, actions.high, strict=True)):
        if math.isfinite(low) and math.isfinite(high):
            continue
        found = f"Continuous action {index} of '{behavior}' runs from {low:g} to {high:g}"
        if algorithm.head in SQUASHED_HEADS:
            name = algorithm.name.upper()
            problem = f"{found}. {name} needs both bounds, or it never acts beyond -1 to 1."
            if not is_resumed:
                raise ConfigError(f"{problem} {_REMEDY} {_CLIP_ACTION} Or use trainer_type: ppo.")
            logger.warning("%s %s Then start a new run.", problem, _REMEDY)
            return
        # A Gaussian starts around 0. If all its samples are clipped, none is better than another.
        explores = not algorithm.is_offline and not is_resumed
        log_std = settings.network_settings.initial_log_std
        gap = max(low, -high)
        if explores and gap > 0 and math.log(gap / _EXPLORED_DEVIATIONS) >= log_std:
            logger.warning(
                "%s. A new policy acts around 0, so it will be clipped to that bound and may learn "
                "nothing. %s",
                found,
                _REMEDY,
            )
            return
