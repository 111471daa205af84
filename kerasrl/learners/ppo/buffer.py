"""Cuts PPO's buffer into minibatches, and checks that it fits in RAM."""

import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import psutil

from kerasrl.data.batches import Chunks, Steps, Transitions, take_observations
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.ppo.critic import Assessment
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import draw_seeds
from kerasrl.system.machine import free_memory

logger = logging.getLogger(__name__)

RESERVE_BYTES = 300 * 10**6  # for a save and an export
LOOK_EVERY_BYTES = 50 * 10**6

_COPIES = 2  # An update joins the buffer's tables into one.
_ROLLOUT_STEPS = 2048  # about the most that arrive at once
_ROLLOUT_COPIES = 3  # as a worker logs them, cuts them into segments, and the critic rates them
_ESTIMATE_BYTES = 64  # A row's exchange, values, returns, advantage and places in the shuffles.


class ActorBatch(NamedTuple):
    steps: Steps
    old_log_probs: Any  # [N, K + D], recorded when acting
    advantages: Any  # [N]
    critic_targets: Any  # empty, unless the critic steps with the actor


class DeferredBatch(NamedTuple):
    """A minibatch of the critic and the reward models. A part that is not needed is empty."""

    observations: tuple[Any, ...]  # per sensor [N, *shape], as stored
    valid: Any  # [N]
    critic_targets: Any
    transitions: Any  # for the reward models
    seed: Any


class Minibatches:
    """Draws one update's minibatches, and keeps their order for the deferred steps."""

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
        """Shuffles, and returns the number of new minibatches and a function to gather them."""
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

    def gather_again(self, part: slice, *, for_critic: bool, for_rewards: bool) -> DeferredBatch:
        """Returns a range of the minibatches drawn so far, stacked on axis 0."""
        rows, at = self._rows, self._chunks.select(self._order[part])
        return DeferredBatch(
            observations=take_observations(rows, at.rows) if for_critic else (),
            valid=at.valid,
            critic_targets=self._gather_targets(at) if for_critic else (),
            transitions=Transitions.gather(rows, self._terminates, at) if for_rewards else (),
            seed=self._seeds[part],
        )


def standardized(advantages: np.ndarray, is_step: np.ndarray) -> np.ndarray:
    """Returns the [R] mean of the streams' [R, S] advantages, standardized over the steps.

    An advantage is the critic's error. Where its square overflows, the critic will skip its step,
    and a NaN here makes the actor skip that step too.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        overflows = np.isinf(np.square(advantages)).any(axis=1)
        mean = advantages.mean(axis=1)
        scaled = (mean - mean[is_step].mean()) / (mean[is_step].std() + 1e-10)
    return np.where(overflows, np.nan, scaled).astype(np.float32)


class BufferSizeCheck:
    """Warns of a buffer that will not fit in RAM, and raises MemoryError before it runs out."""

    def __init__(self, setup: LearnerSetup) -> None:
        behavior, actions = setup.settings, setup.policy.spec.actions
        log_prob_bytes = 4 * (actions.continuous_size + len(actions.branches))
        self._per_row = setup.replay(capacity=1).bytes_per_row + log_prob_bytes + _ESTIMATE_BYTES
        self._name, self.held = setup.name, 0
        # Each segment has one row more than it has steps.
        per_step = self._per_row * (1 + 1 / behavior.segment_length)
        size, free = behavior.hyperparameters.buffer_size, free_memory()
        steps = _COPIES * size if size < behavior.max_steps else behavior.max_steps
        needed = per_step * (steps + _ROLLOUT_COPIES * min(size, _ROLLOUT_STEPS))
        if needed > free:
            logger.warning(
                "For '%s', a buffer of %d steps will take %.1f GB, but only %.1f GB of RAM is "
                "free. Lower its hyperparameters.buffer_size to %d or less, or make the "
                "observations smaller. Otherwise the run will be saved and end when RAM runs "
                "out.",
                self._name,
                size,
                needed / 1e9,
                free / 1e9,
                _largest_buffer(0.8 * free / per_step),
            )

    def note_stored(self, rows: int) -> None:
        before, self.held = self.held, self.held + rows * self._per_row
        if self.held // LOOK_EVERY_BYTES > before // LOOK_EVERY_BYTES:
            self._require(max(LOOK_EVERY_BYTES, _ROLLOUT_COPIES * (self.held - before)))

    def make_room_for_update(self) -> None:
        if self.held >= LOOK_EVERY_BYTES:
            self._require((_COPIES - 1) * self.held)
        self.held = 0

    def _require(self, more: int) -> None:
        """Raises MemoryError unless `more` bytes are free. Linux would kill the process."""
        if sys.platform == "linux":
            free = free_memory() + psutil.swap_memory().free
            if more + RESERVE_BYTES > free:
                raise MemoryError(
                    f"The buffer of '{self._name}' holds {self.held / 1e9:.1f} GB and needs "
                    f"{(more + RESERVE_BYTES) / 1e9:.1f} GB more, but {free / 1e9:.1f} GB is free"
                )


def _largest_buffer(room: float) -> int:
    """Returns the largest `buffer_size` that fits into RAM for `room` steps."""
    large = (room - _ROLLOUT_COPIES * _ROLLOUT_STEPS) / _COPIES
    return int(max(1, large, room / (_COPIES + _ROLLOUT_COPIES)))
