"""Declares `trainer_type: bc`, without importing TensorFlow."""

from typing import TYPE_CHECKING

import attrs

from kerasrl.learners.algorithm import Algorithm
from kerasrl.settings.behaviors import Schedule
from kerasrl.settings.fields import SettingError, at_least, between, typed

if TYPE_CHECKING:
    from kerasrl.learners.protocol import Learner, LearnerSetup


@attrs.frozen(kw_only=True, field_transformer=typed)
class BCSettings:
    """Hyperparameters of offline behavioral cloning."""

    batch_size: int = attrs.field(default=128, validator=at_least(1))
    batches_per_epoch: int = attrs.field(default=100, validator=at_least(1))
    learning_rate: float = attrs.field(default=3e-4, validator=at_least(0))
    learning_rate_schedule: Schedule = "constant"
    validation_share: float = attrs.field(default=0.1, validator=between(0, 1))

    def __attrs_post_init__(self) -> None:
        if self.validation_share == 1:
            raise SettingError(
                "validation_share", "is 1, which leaves nothing to train on. Write less, say 0.1."
            )


def _make_learner(setup: "LearnerSetup") -> "Learner":
    from kerasrl.learners.bc.learner import OfflineCloning

    return OfflineCloning(setup)


BC = Algorithm(name="bc", settings=BCSettings, make_learner=_make_learner, is_offline=True)
