"""Declares `trainer_type: ppo` and `poca`, without importing TensorFlow."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from kerasrl.learners.algorithm import Algorithm, LearnerState
from kerasrl.networks.growth.labels import Axis, Growth, Shapes
from kerasrl.settings.advice import Doubt, share_doubts, small_buffer_doubts
from kerasrl.settings.behaviors import BehaviorSettings, Schedule
from kerasrl.settings.fields import SettingError, at_least, positive, typed, zero_means

if TYPE_CHECKING:
    from kerasrl.learners.protocol import Learner, LearnerSetup, ValueFunction
    from kerasrl.networks.growth.copying import Scene

_ATTENTION_HEADS = 4


@attrs.frozen(kw_only=True, field_transformer=typed)
class PPOSettings:
    """Hyperparameters of PPO and MA-POCA. Schedules default to the learning rate's."""

    batch_size: int = attrs.field(default=1024, validator=at_least(1), metadata=zero_means(1))
    buffer_size: int = attrs.field(default=10240, validator=at_least(1), metadata=zero_means(1))
    learning_rate: float = attrs.field(default=3e-4, validator=at_least(0))
    beta: float = 5e-3
    epsilon: float = 0.2
    lambd: float = 0.95
    num_epoch: int = attrs.field(default=3, validator=at_least(0))
    shared_critic: bool = False
    learning_rate_schedule: Schedule = "linear"
    beta_schedule: Schedule = attrs.Factory(
        lambda self: self.learning_rate_schedule, takes_self=True
    )
    epsilon_schedule: Schedule = attrs.Factory(
        lambda self: self.learning_rate_schedule, takes_self=True
    )
    scale_rewards: bool = False
    max_grad_norm: float | None = attrs.field(default=None, validator=positive())
    joint_ratio: bool = False
    target_kl: float | None = attrs.field(default=None, validator=positive())


def _doubts(behavior: BehaviorSettings) -> Iterator[Doubt]:
    """Yields the doubtful values that ML-Agents trains with, and that are not refused."""
    given: PPOSettings = behavior.hyperparameters
    yield from small_buffer_doubts(given)
    if given.beta < 0:
        yield "beta", f"is {given.beta}, which punishes exploring. Write 0 or more, say 0.005."
    if given.epsilon <= 0:
        yield "epsilon", f"is {given.epsilon}, which leaves the policy no room to move. Try 0.2."
    if given.num_epoch == 0:
        yield "num_epoch", "is 0, so nothing is learned from rewards. Try 3."
    yield from share_doubts(given, "lambd", "so advantages may diverge")


def _check_poca(behavior: BehaviorSettings) -> None:
    if behavior.hyperparameters.shared_critic:
        raise SettingError(
            ("hyperparameters", "shared_critic"),
            "is true, but poca's critic sees the whole group and cannot share the actor's "
            "network. Remove it.",
        )
    if (units := behavior.network_settings.hidden_units) % _ATTENTION_HEADS:
        raise SettingError(
            ("network_settings", "hidden_units"),
            f"is {units}, but poca splits it among {_ATTENTION_HEADS} attention heads. Write "
            f"a multiple of {_ATTENTION_HEADS}, such as {units + -units % _ATTENTION_HEADS}.",
        )


def _poca_axes(name: str, scene: "Scene", _: Shapes) -> Axis | None:
    if name == "team_critic/observation/kernel":
        return Axis(0, scene.encoded(name))
    if name == "team_critic/observation_action/kernel":
        return Axis(0, [*scene.encoded(name), *scene.continuous, *scene.choices])
    return None


def _make_ppo(setup: "LearnerSetup") -> "Learner":
    from kerasrl.learners.ppo.learner import make_ppo

    return make_ppo(setup)


def _make_poca(setup: "LearnerSetup") -> "Learner":
    from kerasrl.learners.ppo.poca import make_poca

    return make_poca(setup)


def _make_values(setup: "LearnerSetup") -> "ValueFunction":
    from kerasrl.learners.ppo.critic import PPOValues

    return PPOValues(setup)


PPO = Algorithm(
    name="ppo",
    settings=PPOSettings,
    make_learner=_make_ppo,
    make_value_function=_make_values,
    doubts=_doubts,
    is_on_policy=True,
)
POCA = Algorithm(
    name="poca",
    settings=PPOSettings,
    make_learner=_make_poca,
    check=_check_poca,
    state=LearnerState(growth=Growth(axes=_poca_axes)),
    doubts=_doubts,
    is_on_policy=True,
    credits_groups=True,
    needs_teammates=True,
)
