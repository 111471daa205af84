"""The hyperparameters of `auto`."""

from collections.abc import Iterator

import attrs

from kerasrl.settings.advice import Doubt, small_buffer_doubts
from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.conversion import typed
from kerasrl.settings.hyperparameters import ReplaySettings
from kerasrl.settings.validation import at_least, positive

_SMALL_REPLAY = 50_000


@attrs.frozen(kw_only=True, field_transformer=typed)
class AutoSettings(ReplaySettings):
    """`auto`, which is meant to be run with these defaults."""

    buffer_size: int = attrs.field(default=1_000_000, validator=at_least(1))
    learning_rate: float = attrs.field(default=1e-3, validator=at_least(0))
    buffer_init_steps: int = attrs.field(default=1000, validator=at_least(0))
    steps_per_update: float = attrs.field(default=4.0, validator=positive())
    reward_signal_steps_per_update: float = attrs.field(default=32.0, validator=positive())
    save_replay_buffer: bool = True
    critics: int = attrs.field(default=1, validator=at_least(1))
    critic_units: int = attrs.field(default=128, validator=at_least(2))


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
