"""Behavioral cloning from demonstrations alone: `trainer_type: bc`."""

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Chunks, Steps, take_observations
from kerasrl.data.game_change import GameChange
from kerasrl.data.returns import EpisodeCarry
from kerasrl.data.scores import Score, estimate_mean
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.cloning import expert_features
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.networks.adam import FINAL_LEARNING_RATE, Adam, scheduled
from kerasrl.networks.compiled import BulkFunction, Metrics, Unroll
from kerasrl.networks.distributions import ActionDistribution
from kerasrl.networks.losses import cloning_loss, masked_mean, spread_loss
from kerasrl.networks.variables import named_variables
from kerasrl.system.statistics import Aggregation

if TYPE_CHECKING:
    from kerasrl.learners.bc import BCSettings

_ENOUGH_EPISODES = 5
_VALIDATION_LOSS = "Losses/Validation Loss"


class OfflineCloning:
    """The offline learner. Each `learn` is `batches_per_epoch` minibatches and a validation.

    Attributes:
        validation_loss: The latest, over the held-out episodes.
    """

    def __init__(self, setup: LearnerSetup) -> None:
        settings: BCSettings = setup.settings.hyperparameters
        demo_path = str(setup.settings.demo_path)
        self.updates = 0
        self.rollout_size = None
        self.validation_loss: Score | None = None
        self._setup = setup
        self._settings = settings
        self._expert = expert = setup.load_expert(demo_path, setup.settings.demo_pairing)
        self._chunks = chunks = Chunks.cut(expert, setup.sequence_length)
        is_held_out = hold_out(chunks, settings.validation_share)
        self._training, self._validation = chunks[~is_held_out], chunks[is_held_out]
        trained_rows = self._rows_of(self._training)
        if setup.policy.preprocessor.normalizers:
            setup.policy.preprocessor.update(expert.rows[trained_rows].observations)
        self._optimizer = Adam(named_variables(setup.policy, "policy"), name="offline_optimizer")
        self.optimizers = [self._optimizer]
        self._loop = setup.compile(self._gradient_step, max_block=settings.batches_per_epoch)
        self._errors_in_bulk = BulkFunction(self._errors)
        policy = setup.policy
        self._unroll = Unroll(
            lambda raw, memory, length: policy.body(
                policy.preprocessor(raw), memory=memory, length=length
            ),
            width=policy.body.width,
            memory_size=policy.memory_size,
            length=setup.sequence_length,
        )
        # A refresh reads every step, so it is due about once per pass over them.
        steps_per_epoch = settings.batches_per_epoch * settings.batch_size
        self._epochs_per_refresh = math.ceil(expert.num_steps / steps_per_epoch)

    def exploration(self, step: int) -> float:
        return 0.0

    def steps_wanted(self) -> int:
        return 0

    def store(self, trajectories: Trajectories) -> None:
        """Ignores experience, since play only shows the reward."""

    def adapt(self, change: GameChange) -> None:
        """Does nothing, since it learns from demonstrations alone."""

    def free_memory(self) -> None:
        """Does nothing, since no experience is kept."""

    def learn(self, step: int) -> int:
        setup, settings, chunks = self._setup, self._settings, self._training
        max_steps = setup.settings.max_steps
        shape = (settings.batches_per_epoch, setup.chunks_in(settings.batch_size))
        order = setup.rng.integers(len(chunks), size=shape)
        steps_after = np.cumsum(chunks.sizes[order].sum(axis=1))
        count = min(len(order), int(np.searchsorted(steps_after, max_steps - step)) + 1)
        rate = scheduled(
            settings.learning_rate_schedule,
            settings.learning_rate,
            FINAL_LEARNING_RATE,
            step / max_steps,
        )
        done, metrics = self._loop.run(
            count, lambda part: Steps.gather(self._expert.rows, chunks.select(order[part])), rate
        )
        setup.report(metrics)
        if self.updates % self._epochs_per_refresh == 0:
            self._refresh_memory()
        for tag, value in self.validate().items():
            setup.statistics.add(tag, value, Aggregation.LATEST)
        self.updates += 1
        return int(steps_after[done - 1])

    def _gradient_step(self, steps: Steps, learning_rate: tf.Tensor) -> Metrics:
        with tf.GradientTape() as tape:
            distribution = self._predict(steps)
            cloning = loss = masked_mean(_cloning_losses(distribution, steps), steps.valid)
            if distribution.mean is not None:
                # σ learns how far off the mean is, so that samples vary as the expert did, and a
                # trainer that starts from this policy still explores.
                errors = distribution.mean - steps.continuous_actions
                loss += masked_mean(spread_loss(distribution.log_std, errors), steps.valid)
        self._optimizer.minimize(tape, loss, learning_rate)
        return {"Losses/Cloning Loss": cloning, "Policy/Learning Rate": learning_rate}

    def _predict(self, steps: Steps) -> ActionDistribution:
        """Returns the policy's distribution, over the choices that the expert was allowed."""
        return self._setup.policy.head(expert_features(self._setup, steps), steps.action_masks)

    def _refresh_memory(self) -> None:
        """Gives each sequence the memory that the policy would have there, were it playing.

        From blank memory, it would never train on the states that a long episode leads to.
        """
        rows, size = self._expert.rows, self._setup.policy.memory_size
        if size:
            gather = functools.partial(take_observations, rows)
            estimates = self._unroll(self._expert, self._chunks, gather, EpisodeCarry(size))
            rows.memory[:] = estimates.memory

    def validate(self) -> dict[str, float]:
        """Returns the errors on the held-out steps, and those of the best constant action.

        Continuous errors are mean squares in the environment's units. Discrete errors are the
        share of choices that differ from the expert's.
        """
        chunks, rows, policy = self._validation, self._expert.rows, self._setup.policy
        if not len(chunks):
            return {}
        everything = np.arange(len(chunks))
        errors = self._errors_in_bulk(
            len(chunks), lambda part: Steps.gather(rows, chunks.select(everything[part]))
        )
        valid = chunks.select(everything).valid > 0
        figures = {tag: float(values[valid].mean()) for tag, values in errors.items()}
        held_out, actions = self._rows_of(chunks), policy.spec.actions
        episodes = self._expert.first_rows.searchsorted(held_out, "right")
        loss = estimate_mean(errors[_VALIDATION_LOSS][valid], episodes)
        self.validation_loss = loss._replace(episodes=loss.samples)
        if actions.continuous_size:
            scale, _ = actions.scaling(policy.action_limit)
            variances = (rows.continuous_actions[held_out] * scale).var(axis=0)
            figures["Validation/Continuous Error Of Best Constant"] = float(variances.mean())
        if actions.branches:
            hits = [np.bincount(choices).max() for choices in rows.discrete_actions[held_out].T]
            share_of_hits = float(np.mean(hits)) / len(held_out)
            figures["Validation/Discrete Error Of Best Constant"] = 1 - share_of_hits
        return figures

    def _errors(self, steps: Steps) -> dict[str, tf.Tensor]:
        policy, distribution = self._setup.policy, self._predict(steps)
        errors = {_VALIDATION_LOSS: _cloning_losses(distribution, steps)}
        if distribution.mean is not None:
            expected = policy.to_environment(steps.continuous_actions)
            misses = policy.to_environment(distribution.mean) - expected
            errors["Validation/Continuous Error"] = tf.reduce_mean(tf.square(misses), axis=1)
        if distribution.branches:
            choices = distribution.branches.argmax(distribution.choice_logits)
            misses = tf.cast(choices != steps.discrete_actions, tf.float32)
            errors["Validation/Discrete Error"] = tf.reduce_mean(misses, axis=1)
        return errors

    @staticmethod
    def _rows_of(chunks: Chunks) -> np.ndarray:
        selection = chunks.select(np.arange(len(chunks)))
        return selection.rows[selection.valid > 0]

    def variables(self) -> dict[str, tf.Variable]:
        return self._optimizer.variables()

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"updates": self.updates}, {}

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.updates = counters["updates"]
        self._refresh_memory()


def hold_out(chunks: Chunks, share: float) -> np.ndarray:
    """Returns [C] True for validation. The split ignores the seed, so a resume keeps it.

    Neighbouring steps are nearly alike, so whole episodes are held out, spread evenly over the
    recording. Where there are too few, the end of the recording is.
    """
    episodes = int(chunks.segments[-1]) + 1
    count = episodes if episodes >= _ENOUGH_EPISODES else len(chunks)
    held = min(max(round(share * count), share > 0), count - 1)
    if episodes < _ENOUGH_EPISODES:
        return np.arange(count) >= count - held
    return np.isin(chunks.segments, ((np.arange(held) + 0.5) * episodes / max(held, 1)).astype(int))


def _cloning_losses(distribution: ActionDistribution, steps: Steps) -> tf.Tensor:
    means, _ = distribution.sample_continuous(tf.zeros_like(steps.continuous_actions))
    return cloning_loss(
        means,
        distribution.choice_log_probs(),
        steps.continuous_actions,
        steps.discrete_actions,
        distribution.branches,
    )
