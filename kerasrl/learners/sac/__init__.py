"""Declares `trainer_type: sac`, without importing TensorFlow."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from kerasrl.learners.algorithm import Algorithm, LearnerState
from kerasrl.networks.growth.labels import Axis, Fill, Growth, Shapes
from kerasrl.settings.advice import Doubt, share_doubts, small_buffer_doubts
from kerasrl.settings.behaviors import BehaviorSettings, ReplaySettings
from kerasrl.settings.fields import at_least, typed

if TYPE_CHECKING:
    from kerasrl.learners.protocol import Learner, LearnerSetup, ValueFunction
    from kerasrl.networks.growth.copying import Scene


@attrs.frozen(kw_only=True, field_transformer=typed)
class SACSettings(ReplaySettings):
    """Hyperparameters of soft actor-critic."""

    tau: float = 0.005
    init_entcoef: float = attrs.field(default=1.0, validator=at_least(0))


def _doubts(behavior: BehaviorSettings) -> Iterator[Doubt]:
    """Yields the doubtful values that ML-Agents trains with, and that are not refused."""
    given: SACSettings = behavior.hyperparameters
    yield from small_buffer_doubts(given)
    if given.init_entcoef == 0:
        yield (
            "init_entcoef",
            "is 0.0, so the temperature stays 0, and nothing rewards exploring. Try 0.01 or more.",
        )
    yield from share_doubts(given, "tau", "so the target networks may diverge")


def _axes(name: str, scene: "Scene", _: Shapes) -> Axis | None:
    if name == "log_temperatures":
        return Axis(0, ["continuous", *scene.branches], Fill.FRESH)
    return None


def _make_learner(setup: "LearnerSetup") -> "Learner":
    from kerasrl.learners.off_policy import OffPolicy
    from kerasrl.learners.sac.update import SoftActorCritic

    return OffPolicy(setup, SoftActorCritic)


def _make_values(setup: "LearnerSetup") -> "ValueFunction":
    from kerasrl.learners.sac.update import SACValues

    return SACValues(setup)


SAC = Algorithm(
    name="sac",
    settings=SACSettings,
    make_learner=_make_learner,
    make_value_function=_make_values,
    head="squashed",
    state=LearnerState(growth=Growth(axes=_axes)),
    doubts=_doubts,
)
