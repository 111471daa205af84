"""Behavioral cloning beside reinforcement learning: `behavioral_cloning`."""

from typing import Any

import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Chunks, Steps
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.networks.adam import FINAL_LEARNING_RATE, Adam, scheduled
from kerasrl.networks.compiled import Metrics
from kerasrl.networks.losses import cloning_loss, masked_mean
from kerasrl.networks.variables import named_variables
from kerasrl.settings import CloningSettings


def expert_features(setup: LearnerSetup, steps: Steps) -> tf.Tensor:
    """Returns the features that the policy's body computes for the expert's steps."""
    policy = setup.policy
    observations = policy.preprocessor(steps.observations)
    return policy.body(observations, memory=steps.memory, length=setup.sequence_length)[0]


def make_cloning(setup: LearnerSetup) -> "Cloning | None":
    settings = setup.settings.behavioral_cloning
    return Cloning(setup, settings) if settings else None


class Cloning:
    """Pulls the actor toward the demonstrations after each update, with an Adam of its own."""

    def __init__(self, setup: LearnerSetup, settings: CloningSettings) -> None:
        self._setup = setup
        self._settings = settings
        self._expert = setup.load_expert(settings.demo_path, settings.demo_pairing)
        self._chunks = Chunks.cut(self._expert, setup.sequence_length)
        self.optimizer = Adam(named_variables(setup.policy, "policy"), name="cloning_optimizer")
        self._loop = setup.compile(self._gradient_step, max_block=64)

    def update(self, step: int, times: int = 1) -> None:
        """Makes `num_epoch` passes over the demonstrations, `times` over."""
        setup, settings, chunks = self._setup, self._settings, self._chunks
        if settings.steps and step >= settings.steps:
            return
        hyperparameters = setup.settings.hyperparameters
        start = hyperparameters.learning_rate * settings.strength
        progress = step / settings.steps if settings.steps else 0.0
        rate = scheduled("linear", start, FINAL_LEARNING_RATE, progress)
        batch_size = settings.batch_size or hyperparameters.batch_size
        order = chunks.shuffle(
            setup.rng,
            per_minibatch=min(setup.chunks_in(batch_size), len(chunks)),
            epochs=settings.num_epoch * times,
            limit=settings.samples_per_update and setup.chunks_in(settings.samples_per_update),
        )

        def gather(part: slice) -> tuple[Steps, np.ndarray]:
            steps = Steps.gather(self._expert.rows, chunks.select(order[part]))
            return steps, setup.rng.standard_normal(steps.continuous_actions.shape, np.float32)

        setup.report(self._loop.run(len(order), gather, rate).metrics)

    def _gradient_step(self, batch: tuple[Steps, Any], learning_rate: tf.Tensor) -> Metrics:
        steps, noise = batch
        with tf.GradientTape() as tape:
            # As in ML-Agents, every choice is allowed, and the error is that of a sample, not of
            # the mean, so that cloning also narrows σ.
            distribution = self._setup.policy.head(expert_features(self._setup, steps))
            sampled, _ = distribution.sample_continuous(noise)
            losses = cloning_loss(
                sampled,
                distribution.choice_log_probs(),
                steps.continuous_actions,
                steps.discrete_actions,
                distribution.branches,
            )
            loss = masked_mean(losses, steps.valid)
        self.optimizer.minimize(tape, loss, learning_rate)
        return {"Losses/Pretraining Loss": loss}
