"""Sizes and fills a learner's replay, and says when each gradient step is due."""

import logging
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import psutil

from kerasrl.data.batches import Selection, Transitions, take_observations
from kerasrl.data.game_change import GameChange, PlayedSteps
from kerasrl.data.replay import Replay
from kerasrl.data.teams import TeamSteps
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import RewardStreams, draw_seeds
from kerasrl.networks.adam import FINAL_LEARNING_RATE, scheduled
from kerasrl.settings import ReplaySettings
from kerasrl.system.machine import free_memory, memory_limits

logger = logging.getLogger(__name__)

BLOCK = 32
"""Minibatches in one call into the graph."""
REFILL_BATCHES = 10
"""Batches to gather before a trained policy learns from an empty replay, lest it overfit."""
MAX_RAM_SHARE = 0.75
"""The share of the RAM up to which a `buffer_size` is obeyed."""

_SHARE_OF_FREE = 0.6  # under a limit. Compiling, saving and exporting have yet to take theirs.
_SHORT_SEGMENTS = 1.1  # An episode's last segment is short, and has a final row too.


def sized_replay(setup: LearnerSetup, ram_share: float = MAX_RAM_SHARE) -> Replay:
    """Returns a replay of `buffer_size` steps, or of as many as fit into `ram_share`."""
    behavior, policy = setup.settings, setup.policy
    settings, bytes_per_row = behavior.hyperparameters, setup.replay(capacity=1).bytes_per_row
    # Of the machine's whole RAM, since what other programs take at the moment can give way.
    rooms = [ram_share * psutil.virtual_memory().total]
    rooms += [min(ram_share * x.total, _SHARE_OF_FREE * x.free) for x in memory_limits()]
    max_rows = max(int(min(rooms) / setup.peers / bytes_per_row), 2 * settings.batch_size)

    rows_per_step = 1 + 1 / behavior.segment_length  # Each segment has a final row.
    rows = min(settings.buffer_size, behavior.max_steps) * rows_per_step
    if max_rows < rows:
        logger.log(
            logging.WARNING if ram_share == MAX_RAM_SHARE else logging.INFO,
            "The replay of '%s' keeps about the latest %d steps, to fit into %.1f GB of RAM.",
            setup.name,
            max_rows / rows_per_step,
            max_rows * bytes_per_row / 1e9,
        )
    needed, free = min(rows, max_rows) * bytes_per_row, free_memory() / setup.peers
    if needed > free:
        logger.warning(
            "The replay of '%s' will grow to %.1f GB, but only %.1f GB of RAM is free for it. "
            "Close other programs, or lower hyperparameters.buffer_size to %d or less.",
            setup.name,
            needed / 1e9,
            free / 1e9,
            0.8 * free / bytes_per_row / rows_per_step,
        )
    replay = Replay(
        policy.spec,
        capacity=settings.buffer_size,
        memory_size=policy.memory_size,
        length=setup.sequence_length,
        max_rows=max_rows,
    )
    replay.ring.reserve(min(int(rows * _SHORT_SEGMENTS), max_rows))
    return replay


class UpdateRatio:
    """The update-to-data ratio: an update is due after every `steps_per_update` steps.

    Attributes:
        unspent: Steps that have had no update yet. A fraction, so that no rounding adds up.
    """

    def __init__(self, steps_per_update: float) -> None:
        self.steps_per_update = Fraction(str(steps_per_update))
        self.unspent = Fraction(0)

    @property
    def due(self) -> int:
        return max(0, math.ceil(self.unspent / self.steps_per_update) - 1)

    def steps_until(self, updates: int) -> int:
        """Returns how many more steps it takes for that many updates to be due."""
        return max(1, math.floor(updates * self.steps_per_update - self.unspent) + 1)

    def spend(self, updates: int) -> None:
        self.unspent -= updates * self.steps_per_update


class ReplayFeed:
    """A learner's replay, with its warm-up, its update ratios and its reward models.

    Args:
        ram_share: Caps the replay at this share of the RAM.
    """

    def __init__(
        self,
        setup: LearnerSetup,
        streams: RewardStreams,
        steps_per_update: float,
        *,
        ram_share: float = MAX_RAM_SHARE,
    ) -> None:
        self._settings: ReplaySettings = setup.settings.hyperparameters
        self._setup, self._streams = setup, streams
        self.replay = sized_replay(setup, ram_share)
        self.ratio = UpdateRatio(steps_per_update)
        self.warm_up_left = self._settings.buffer_init_steps
        self._reward_ratio = UpdateRatio(self._settings.reward_signal_steps_per_update)
        self._reward_loop = setup.compile(
            lambda batch, _: streams.gradient_step(*batch),
            max_block=BLOCK,
            allow_xla=streams.prefers_xla,
        )

    @property
    def has_a_batch(self) -> bool:
        settings = self._settings
        enough = self.replay.num_steps >= min(settings.batch_size, settings.buffer_size)
        return enough and self.replay.usable_steps > 0

    def is_playing_uniformly(self, step: int) -> bool:
        return self._settings.uniform_warmup and step < self._settings.buffer_init_steps

    def learning_rate(self, step: int) -> np.float32:
        settings, progress = self._settings, step / self._setup.settings.max_steps
        return scheduled(
            settings.learning_rate_schedule, settings.learning_rate, FINAL_LEARNING_RATE, progress
        )

    def add(self, trajectories: Trajectories, team: TeamSteps | None = None) -> np.ndarray:
        """Stores a table, and returns the places of its rows in the replay."""
        warming_up = min(self.warm_up_left, trajectories.num_steps)
        self.warm_up_left -= warming_up
        self.ratio.unspent += trajectories.num_steps - warming_up
        if self._streams.signals:
            self._reward_ratio.unspent += trajectories.num_steps - warming_up
        return self.replay.add(trajectories, team)

    def train_reward_models(self) -> None:
        if self._reward_ratio.due:
            done, metrics = self._reward_loop.run(self._reward_ratio.due, self._sample_steps, ())
            self._reward_ratio.spend(done)
            self._setup.report(metrics)

    def drop_stale_steps(self, change: GameChange) -> None:
        """Drops the old game's steps, except for those that only need their new rewards."""
        if not (change.rewards_changed or change.dynamics_changed):
            return
        relabel = None if change.dynamics_changed else change.relabel
        self.replay.revise(change.new_steps, self._on_rows(relabel) if relabel else None)
        wanted = min(self._settings.buffer_init_steps, self._refill())
        self.warm_up_left = max(self.warm_up_left, wanted - self.replay.usable_steps)

    def save(self) -> dict[str, Any]:
        """Returns the counters. The trainer saves the replay, and loads it before `restore`."""
        return {
            "warm_up_left": self.warm_up_left,
            "replay_steps": self.replay.num_steps,
            "unspent_steps": str(self.ratio.unspent),
            "unspent_reward_steps": str(self._reward_ratio.unspent),
        }

    def restore(self, counters: Mapping[str, Any]) -> None:
        if self.replay.size:
            lost = min(counters["replay_steps"], self._refill()) - self.replay.num_steps
            self.warm_up_left = max(counters["warm_up_left"], lost)
            self.ratio.unspent = Fraction(counters["unspent_steps"])
            self._reward_ratio.unspent = Fraction(counters["unspent_reward_steps"])
        elif counters["updates"]:
            self.warm_up_left = max(self._settings.buffer_init_steps, self._refill())
            logger.info("Learning goes on after %d new steps.", self.warm_up_left)

    def _refill(self) -> int:
        return min(REFILL_BATCHES * self._settings.batch_size, self._settings.buffer_size)

    def _sample_steps(self, part: slice) -> tuple[Transitions, np.ndarray]:
        rng, replay, count = self._setup.rng, self.replay, part.stop - part.start
        at = replay.sample(rng, count, self._setup.chunks_in(self._settings.batch_size))
        return Transitions.gather(replay.rows, replay.terminates, at), draw_seeds(rng, count)

    def _on_rows(self, function: Callable[[PlayedSteps], Any]) -> Callable[[Selection], Any]:
        def of_selection(at: Selection) -> Any:
            rows = self.replay.rows
            steps = PlayedSteps(
                observations=take_observations(rows, at.rows),
                continuous_actions=rows.continuous_actions[at.rows],
                discrete_actions=rows.discrete_actions[at.rows],
                next_observations=take_observations(rows, at.next_rows),
                terminated=self.replay.terminates[at.rows],
                rewards=rows.rewards[at.rows] + rows.group_rewards[at.rows],
            )
            return function(steps)

        return of_selection
