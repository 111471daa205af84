"""The hyperparameters of `auto`."""

from collections.abc import Iterator

import attrs

from kerasrl.settings.advice import Doubt, small_buffer_doubts
from kerasrl.settings.behaviors import BehaviorSettings, CloningSettings
from kerasrl.settings.conversion import typed
from kerasrl.settings.hyperparameters import ReplaySettings
from kerasrl.settings.signals import GAILSettings
from kerasrl.settings.validation import at_least, between, positive

_SMALL_REPLAY = 50_000


@attrs.frozen(kw_only=True, field_transformer=typed)
class AutoSettings(ReplaySettings):
    """`auto`, which is meant to be run with these defaults. `sizing.py` decides those of None."""

    buffer_size: int = attrs.field(default=1_000_000, validator=at_least(1))
    learning_rate: float = attrs.field(default=1e-3, validator=at_least(0))
    buffer_init_steps: int = attrs.field(default=1000, validator=at_least(0))
    steps_per_update: float | None = attrs.field(default=None, validator=positive())  # type: ignore[assignment]
    reward_signal_steps_per_update: float = attrs.field(default=32.0, validator=positive())
    save_replay_buffer: bool = True
    critics: int | None = attrs.field(default=None, validator=at_least(1))
    critic_units: int = attrs.field(default=128, validator=at_least(2))
    tau: float = attrs.field(default=0.02, validator=between(0, 1))
    return_steps: int | None = attrs.field(default=None, validator=at_least(1))
    lambd: float = attrs.field(default=0.9, validator=between(0, 1))
    shift_images: bool = True
    deviation: float = attrs.field(default=0.2, validator=positive())
    entropy_share: float = attrs.field(default=0.04, validator=between(0, 1))
    noise_hold: int | None = attrs.field(default=None, validator=at_least(1))
    novelty: float = attrs.field(default=0.5, validator=at_least(0))
    scored_share: float = attrs.field(default=0.25, validator=between(0, 1))
    lowest_temperature: float = attrs.field(default=0.05, validator=positive())


def demonstration_settings(settings: BehaviorSettings) -> CloningSettings | GAILSettings | None:
    """The section that names the recordings which are half of each minibatch."""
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
