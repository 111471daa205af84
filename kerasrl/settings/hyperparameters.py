"""`hyperparameters`: what the classes of several learners share."""

from typing import Literal

import attrs

from kerasrl.settings.conversion import typed
from kerasrl.settings.validation import at_least, positive, zero_means

Schedule = Literal["linear", "constant"]


@attrs.frozen(kw_only=True, field_transformer=typed)
class ReplaySettings:
    """What every algorithm that learns from a replay has. Its own class extends this."""

    batch_size: int = attrs.field(default=128, validator=at_least(1))
    buffer_size: int = attrs.field(default=50000, validator=at_least(1), metadata=zero_means(1))
    learning_rate: float = attrs.field(default=3e-4, validator=at_least(0))
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: int = attrs.field(default=0, validator=at_least(0))
    steps_per_update: float = attrs.field(default=1.0, validator=positive())
    reward_signal_steps_per_update: float = attrs.field(
        default=attrs.Factory(lambda self: self.steps_per_update, takes_self=True),
        validator=positive(),
    )
    save_replay_buffer: bool = False
    uniform_warmup: bool = False
