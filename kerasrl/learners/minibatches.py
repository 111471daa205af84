"""The minibatches of one update of PPO, which the actor and the critic go through in turn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kerasrl.experience.batches import Chunks, Steps, Transitions, take_observations
from kerasrl.experience.trajectories import Trajectories
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.state_values import Assessment
from kerasrl.rewards.streams import draw_seeds


class ActorBatch(NamedTuple):
    steps: Steps
    old_log_probs: Any  # [N, K + D], recorded when acting
    advantages: Any  # [N]
    critic_targets: Any  # empty, unless the critic steps with the actor


class CriticBatch(NamedTuple):
    observations: tuple[Any, ...]  # per sensor [N, *shape], as stored
    valid: Any  # [N]
    targets: Any


class RewardBatch(NamedTuple):
    transitions: Transitions
    seed: Any


class Minibatches:
    """Each `for_` method gathers a range of those drawn so far, stacked on axis 0."""

    def __init__(
        self, setup: LearnerSetup, trajectories: Trajectories, assessment: Assessment
    ) -> None:
        self._rng = setup.rng
        self._rows, self._terminates = trajectories.rows, trajectories.terminates
        self._chunks = Chunks.cut(trajectories, setup.sequence_length)
        self._gather_targets = assessment.gather_targets
        self._advantages = standardized(assessment.advantages, trajectories.is_step)
        self._size = setup.chunks_in(setup.settings.hyperparameters.batch_size)
        self._order = np.zeros((0, self._size), np.intp)
        self._seeds = np.zeros((0, 2), np.int32)

    def draw(self, epochs: int, *, with_critic: bool) -> tuple[int, Callable[[slice], ActorBatch]]:
        """Shuffles. Returns the number of new minibatches, and what gathers those for the actor."""
        order = self._chunks.shuffle(self._rng, per_minibatch=self._size, epochs=epochs)
        self._order = np.concatenate([self._order, order])
        self._seeds = np.concatenate([self._seeds, draw_seeds(self._rng, len(order))])

        def gather(part: slice) -> ActorBatch:
            selection = self._chunks.select(order[part])
            return ActorBatch(
                steps=Steps.gather(self._rows, selection),
                old_log_probs=self._rows.log_probs.take(selection.rows, 0),
                advantages=self._advantages.take(selection.rows),
                critic_targets=self._gather_targets(selection) if with_critic else (),
            )

        return len(order), gather

    def for_critic(self, part: slice) -> CriticBatch:
        selection = self._chunks.select(self._order[part])
        observations = take_observations(self._rows, selection.rows)
        return CriticBatch(observations, selection.valid, self._gather_targets(selection))

    def for_reward_models(self, part: slice) -> RewardBatch:
        selection = self._chunks.select(self._order[part])
        transitions = Transitions.gather(self._rows, self._terminates, selection)
        return RewardBatch(transitions, self._seeds[part])


def standardized(advantages: np.ndarray, is_step: np.ndarray) -> np.ndarray:
    """From each stream's [R, S] to their mean [R], standardized over the steps.

    An advantage is the critic's error. Where its square overflows, the critic will skip its step,
    and a NaN here makes the actor skip that step too.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        overflows = np.isinf(np.square(advantages)).any(axis=1)
        mean = advantages.mean(axis=1)
        scaled = (mean - mean[is_step].mean()) / (mean[is_step].std() + 1e-10)
    return np.where(overflows, np.nan, scaled).astype(np.float32)
