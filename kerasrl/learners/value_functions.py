"""What a trained critic expects of a state, apart from any training.

A value is the discounted sum of the rewards to come, over all signals and each times its
`strength`. The running scales by which learners divide rewards are taken out again.
"""

from collections.abc import Sequence
from typing import Protocol

import tensorflow as tf

from kerasrl.errors import ModelError
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import EXTRINSIC
from kerasrl.learners.sac.update import SoftActorCritic
from kerasrl.networks.critics import Critic, ValueHeads
from kerasrl.networks.losses import chosen_q
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import State


class ValueFunction(Protocol):
    @property
    def state(self) -> State:
        """To be filled from the learner's variables of the same names."""

    def __call__(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        """[N], for preprocessed observations and the actor's memory."""


class PPOValues:
    """V(s)."""

    def __init__(self, setup: LearnerSetup) -> None:
        policy, settings = setup.policy, setup.settings.hyperparameters
        self._streams = streams = list(setup.settings.reward_signals)
        if settings.shared_critic:
            self._body, self._heads = policy.body, ValueHeads(policy.body.width, streams, seed=0)
            self.state: State = {"critic/heads": self._heads}
        else:
            _refuse_own_memory(policy)
            critic = Critic(policy.spec.sensors, policy.settings, streams, seed=0)
            self._body, self._heads = critic.body, critic.heads
            self.state = {"critic": critic}
        self._returns = Normalizer(1) if settings.scale_rewards and EXTRINSIC in streams else None
        if self._returns is not None:
            self.state = {**self.state, f"rewards/{EXTRINSIC}/returns": self._returns}

    def __call__(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        values = self._heads(self._body(prepared, memory=memory)[0])
        deviation = 1.0 if self._returns is None else self._returns.variance.numpy().item() ** 0.5
        scales = [deviation if name == EXTRINSIC else 1.0 for name in self._streams]
        return tf.reduce_sum(values * scales, axis=1)


class SACValues:
    """The lower twin's Q of the likeliest action. It includes the entropy bonuses to come."""

    def __init__(self, setup: LearnerSetup) -> None:
        _refuse_own_memory(setup.policy)
        self._policy = setup.policy
        self.state = dict(zip(("q1", "q2"), SoftActorCritic(setup).critics, strict=True))

    def __call__(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        features, _ = self._policy.body(prepared, memory=memory)
        continuous, discrete = _likeliest(self._policy, features, action_masks)
        lower = tf.minimum(*(twin(prepared, continuous, memory)[0] for twin in self.state.values()))
        return tf.reduce_sum(chosen_q(lower, discrete, self._policy.head.branches), axis=1)


def _likeliest(
    policy: Policy, features: tf.Tensor, action_masks: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """[N, K] in the policy's units, and the choices [N, D]."""
    distribution = policy.head(features, action_masks)
    noise = tf.zeros([len(features), policy.spec.actions.continuous_size])
    discrete = distribution.branches.argmax(distribution.choice_logits)
    return distribution.sample_continuous(noise)[0], discrete


def _refuse_own_memory(policy: Policy) -> None:
    if policy.memory_size:
        raise ModelError(
            "This policy's critic has a memory of its own, which acting does not fill, so it gives "
            "no values. With memory, auto gives them, and so does ppo with shared_critic: true."
        )
