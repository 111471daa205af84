"""The hyperparameters of `auto`, and its time scale.

A copied configuration is written for PPO, which needs about twenty times the steps. Its
`max_steps` is left alone, since a hard game may need them all.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from kerasrl.settings.advice import Doubt, small_buffer_doubts
from kerasrl.settings.behaviors import (
    BehaviorSettings,
    CloningSettings,
    GAILSettings,
    ReplaySettings,
)
from kerasrl.settings.fields import at_least, between, positive, typed
from kerasrl.settings.switching import Timing

if TYPE_CHECKING:
    from kerasrl.data.specs import SensorSpec

SPEEDUP = 20
SHORTEST_RUN = 100_000
"""A configuration for fewer steps is on this time scale already."""
SUMMARY_FREQ = 5000
KEPT_CHECKPOINTS = 20
"""Enough to keep the early ones, which are the weaker opponents of `compare --opponents`."""

# Below these, snapshots hardly differ, a change of team cuts most episodes short, and evaluations
# take longer than training.
_SHORTEST_INTERVALS = {
    "self_play.save_steps": 4000,
    "self_play.team_change": 20_000,
    "self_play.swap_steps": 1000,
    "evaluation.interval": 10_000,
}
_SMALL_REPLAY = 50_000
_PIXELS_PER_SHIFT = 21  # 4 pixels at 84 × 84, as in DrQ
_SMALLEST_CAMERA = 42  # pixels on a side


@attrs.frozen(kw_only=True, field_transformer=typed)
class AutoSettings(ReplaySettings):
    """The hyperparameters of `auto`, which needs none set. `sizing.py` decides those of None."""

    buffer_size: int = attrs.field(default=1_000_000, validator=at_least(1))
    learning_rate: float = attrs.field(default=1e-3, validator=at_least(0))
    buffer_init_steps: int = attrs.field(default=1000, validator=at_least(0))
    steps_per_update: float | None = attrs.field(default=None, validator=positive())  # type: ignore[assignment]
    reward_signal_steps_per_update: float = attrs.field(default=32.0, validator=positive())
    save_replay_buffer: bool = True
    critics: int | None = attrs.field(default=None, validator=at_least(1))
    critic_units: int = attrs.field(default=128, validator=at_least(2))
    tau: float = attrs.field(default=0.02, validator=between(0, 1))
    muon: bool | None = None
    cooldown: float = attrs.field(default=0.25, validator=between(0, 1))
    return_steps: int | None = attrs.field(default=None, validator=at_least(1))
    lambd: float = attrs.field(default=0.9, validator=between(0, 1))
    gap_share: float = attrs.field(default=0.7, validator=between(0, 1))
    penalize_waiting: bool = True
    recent_share: float = attrs.field(default=0.5, validator=between(0, 1))
    shift_images: bool = True
    fit_encoders: bool = True
    deviation: float | None = attrs.field(default=None, validator=positive())
    entropy_share: float = attrs.field(default=0.04, validator=between(0, 1))
    self_play_entropy: float = attrs.field(default=0.5, validator=between(0, 1))
    noise_hold: int | None = attrs.field(default=None, validator=at_least(1))
    recall: float = attrs.field(default=3.0, validator=at_least(0))
    memory_span: int = attrs.field(default=128, validator=at_least(2))
    search_reward: float = attrs.field(default=0.2, validator=between(0, 1))
    novelty: float = attrs.field(default=0.3, validator=at_least(0))
    scored_share: float = attrs.field(default=0.25, validator=between(0, 1))
    lowest_temperature: float = attrs.field(default=0.05, validator=positive())


def is_board(sensor: "SensorSpec") -> bool:
    """Whether a sensor is a grid or a tiny picture, in which each pixel's place matters."""
    if len(sensor.shape) != 3:
        return False
    # A custom Grid Sensor lacks the ending by which `is_grid` knows Unity's own.
    is_grid = sensor.is_grid or "grid" in sensor.name.lower()
    return is_grid or min(sensor.shape[:2]) < _SMALLEST_CAMERA


def largest_shift(sensor: "SensorSpec") -> int:
    """Returns how far a camera's images may move, or 0 for any other sensor."""
    is_camera = len(sensor.shape) == 3 and not is_board(sensor)
    return min(sensor.shape[:2]) // _PIXELS_PER_SHIFT if is_camera else 0


def demonstration_settings(settings: BehaviorSettings) -> CloningSettings | GAILSettings | None:
    """Returns the section that names the recordings which are half of each minibatch."""
    gail = settings.reward_signals.get("gail")
    return settings.behavioral_cloning or (gail if isinstance(gail, GAILSettings) else None)


def doubts(behavior: BehaviorSettings) -> Iterator[Doubt]:
    """Finds a buffer size that was written for another trainer."""
    given: AutoSettings = behavior.hyperparameters
    yield from small_buffer_doubts(given)
    if given.batch_size <= given.buffer_size < min(_SMALL_REPLAY, behavior.max_steps):
        yield (
            "buffer_size",
            f"is {given.buffer_size}, so auto forgets every older step. If these hyperparameters "
            "were written for another trainer, remove them all: auto needs none.",
        )


def checkpoint_interval(max_steps: int) -> int:
    """Returns a quarter of the steps that learning should take, from 5,000 to 50,000."""
    return min(max(max_steps // _speedup(max_steps) // 4, SUMMARY_FREQ), 50_000)


DEFAULTS = {
    "summary_freq": SUMMARY_FREQ,
    "checkpoint_interval": checkpoint_interval,
    "keep_checkpoints": KEPT_CHECKPOINTS,
    "self_play": {"save_steps": 4000, "swap_steps": 1000},
    "network_settings": {"normalize": True},
}


def own_timing(copied: Timing, max_steps: int) -> Timing:
    """Shortens a copied configuration's intervals. None is ever made longer."""
    speedup = _speedup(copied.length)

    def own(key: str, value: int) -> int:
        match key:
            case "summary_freq":
                return min(value, SUMMARY_FREQ)
            case "checkpoint_interval":
                return min(value, checkpoint_interval(max_steps))
            case "keep_checkpoints":
                return max(value, KEPT_CHECKPOINTS)
        return min(value, max(value // speedup, _SHORTEST_INTERVALS[key]))

    intervals = {key: own(key, value) for key, value in copied.intervals.items()}
    return Timing(copied.length // speedup if speedup > 1 else max_steps, intervals)


def _speedup(max_steps: int) -> int:
    return min(max(max_steps // SHORTEST_RUN, 1), SPEEDUP)
