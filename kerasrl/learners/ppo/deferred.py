"""The part of PPO's update that the game does not wait for: the critic and the reward models.

Their targets are fixed before an update, and the actor's steps never read their weights. So they
can go through the same minibatches afterwards, and end where they would have beside the actor.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.learners.ppo.buffer import CriticBatch, Minibatches, RewardBatch
from kerasrl.learners.ppo.critic import VALUE_WEIGHT, OnPolicyCritic
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.adam import Adam
from kerasrl.networks.compiled import Metrics, StoppedWhileCompiling
from kerasrl.networks.normalizer import Moments, prepare

GRACE_SECONDS = 1.0
"""How long a run that is to stop waits for these steps. Those that are left are not taken.

The save comes after that, and a closing window leaves 5 s for both.
"""


class DeferredBatch(NamedTuple):
    """A part that nobody needs is an empty tuple."""

    critic: Any
    reward_models: Any


class Constants(NamedTuple):
    learning_rate: Any
    epsilon: Any
    moments: tuple[Moments, ...]  # as at the update; the normalizers move on with the game


class DeferredSteps:
    """Takes an update's steps of the critic and the reward models in the background.

    Args:
        critic: None if it steps with the actor.

    Attributes:
        optimizer: The critic's. Each update starts it from the actor's count, so a checkpoint
            needs only its slots.
    """

    def __init__(
        self,
        setup: LearnerSetup,
        streams: RewardStreams,
        critic: OnPolicyCritic | None,
        *,
        max_block: int,
    ) -> None:
        self.optimizer = Adam(critic.variables() if critic else {}, name="optimizer")
        self._setup = setup
        self._streams = streams
        self._critic = critic
        self._has_work = bool(critic or streams.signals)
        self._loop = setup.compile(
            self._gradient_step,
            max_block=max_block,
            allow_xla=streams.prefers_xla,
            grace_seconds=GRACE_SECONDS,
        )

    def prepare(self, minibatches: Minibatches) -> None:
        """Starts compiling."""
        if self._has_work:
            zero = np.float32(0)
            gather = functools.partial(self._gather, minibatches)
            self._loop.prepare(gather, self._constants(zero, zero))

    def submit(
        self,
        minibatches: Minibatches,
        count: int,
        *,
        first_step: int,
        learning_rate: np.float32,
        epsilon: np.float32,
    ) -> None:
        """Queues the `count` steps that the actor has taken, from Adam's count `first_step`."""
        if not self._has_work:
            return
        background, statistics = self._setup.background, self._setup.statistics.present_period()
        constants = self._constants(learning_rate, epsilon)
        job = background.submit(self._take_steps, minibatches, count, first_step, constants)

        def report() -> None:
            for tag, value in job.result().items():
                statistics.add(tag, value)

        background.add_callback(report, after=job)

    def _take_steps(
        self, minibatches: Minibatches, count: int, first_step: int, constants: Constants
    ) -> dict[str, float]:
        gather = functools.partial(self._gather, minibatches)
        try:
            self._loop.await_compiled()  # Compiling writes the count too.
            self.optimizer.steps.assign(first_step)
            return self._loop.run(count, gather, constants).metrics
        except StoppedWhileCompiling:
            return {}

    def _gradient_step(self, batch: DeferredBatch, constants: Constants) -> Metrics:
        metrics: dict[str, tf.Tensor] = {}
        if self._critic:
            metrics |= self._critic_step(self._critic, batch.critic, constants)
        if self._streams.signals:
            metrics |= self._streams.gradient_step(*batch.reward_models)
        return metrics

    def _critic_step(
        self, critic: OnPolicyCritic, batch: CriticBatch, constants: Constants
    ) -> Metrics:
        sensors = self._setup.policy.preprocessor.normalizers
        moments = dict(zip(sensors, constants.moments, strict=True))
        preprocess = functools.partial(prepare, moments=moments)
        observations = preprocess(batch.observations)
        with tf.GradientTape() as tape:
            loss, metrics = critic.loss(
                batch.targets, observations, None, batch.valid, constants.epsilon, preprocess
            )
            loss *= VALUE_WEIGHT
        self.optimizer.minimize(tape, loss, constants.learning_rate)
        return metrics

    def _gather(self, minibatches: Minibatches, part: slice) -> DeferredBatch:
        critic: CriticBatch | tuple[()] = minibatches.for_critic(part) if self._critic else ()
        models: RewardBatch | tuple[()] = ()
        if self._streams.signals:
            models = minibatches.for_reward_models(part)
        return DeferredBatch(critic, models)

    def _constants(self, learning_rate: np.float32, epsilon: np.float32) -> Constants:
        normalizers = self._setup.policy.preprocessor.normalizers.values()
        return Constants(learning_rate, epsilon, tuple(x.read_moments() for x in normalizers))
