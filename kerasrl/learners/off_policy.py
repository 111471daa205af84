"""Learning from a replay: what is stored, and when each gradient step is due."""

import logging
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrl.errors import ConfigError
from kerasrl.experience.batches import Transitions
from kerasrl.experience.trajectories import Trajectories
from kerasrl.learners.cloning import make_cloning
from kerasrl.learners.pacing import Pace
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.replay_size import replay_capacity
from kerasrl.learners.sampling import Sampler, SingleSteps
from kerasrl.learners.update_rules import UpdateRule
from kerasrl.networks.variables import state_variables
from kerasrl.optimization.compiled import Metrics
from kerasrl.optimization.schedules import FINAL_LEARNING_RATE, scheduled
from kerasrl.rewards.streams import RewardStreams, draw_seeds
from kerasrl.settings import ReplaySettings

logger = logging.getLogger(__name__)

UPDATES_PER_COLLECT = 16
"""Enough to pay for a call into the graph and for new weights, and too few to make them stale."""

STEPS_PER_ROUND = 128
"""When learning overlaps play, the policy that acts is this many steps behind."""

REFILL_BATCHES = 10
"""A trained policy must not be bent to the first few steps of an empty replay."""

_BLOCK = 32
_REPLAY = "replay/"


def from_replay(
    make_rule: Callable[[LearnerSetup], UpdateRule],
) -> Callable[[LearnerSetup], "OffPolicy"]:
    """An algorithm's `make_learner`, given the class that takes its gradient step."""
    return lambda setup: OffPolicy(setup, make_rule)


class OffPolicy:
    """Keeps the replay, and paces the steps of an update rule and of the reward models.

    Args:
        clones: It follows each update with `behavioral_cloning`.
        memory_share: Caps the replay at this share of the machine's memory.
    """

    def __init__(
        self,
        setup: LearnerSetup,
        make_rule: Callable[[LearnerSetup], UpdateRule],
        make_sampler: Callable[[LearnerSetup, RewardStreams], Sampler] = SingleSteps,
        *,
        clones: bool = True,
        memory_share: float | None = None,
    ) -> None:
        settings = setup.settings.hyperparameters
        if not isinstance(settings, ReplaySettings):
            raise ConfigError(
                f"trainer_type {setup.settings.trainer_type} learns from a replay, so its "
                f"{type(settings).__name__} must extend kerasrl.settings.ReplaySettings."
            )
        streams = setup.reward_streams()
        cloning = make_cloning(setup) if clones else None
        self.updates = 0
        self.rollout_size = None
        self.rule = make_rule(setup)
        self.optimizers = [*self.rule.optimizers, *(x.optimizer for x in streams.signals.values())]
        self.optimizers += [cloning.optimizer] if cloning else []
        self.replay = setup.replay(capacity=replay_capacity(setup, memory_share))
        self._sampler = make_sampler(setup, streams)
        self._setup = setup
        self._settings = settings
        self._streams = streams
        self._cloning = cloning
        self._warm_up_left = settings.buffer_init_steps
        self._pace = Pace(settings.steps_per_update)
        self._reward_pace = Pace(settings.reward_signal_steps_per_update)
        self._unobserved: list[Trajectories] = []
        self._loop = setup.compile(
            self._gradient_step, max_block=_BLOCK, allow_xla=streams.prefers_xla
        )
        self._reward_loop = setup.compile(
            lambda batch, _: streams.gradient_step(*batch),
            max_block=_BLOCK,
            allow_xla=streams.prefers_xla,
        )

    def exploration(self, step: int) -> float:
        if self._settings.uniform_warmup and step < self._settings.buffer_init_steps:
            return 1.0
        return float(self.rule.exploration(step)) if hasattr(self.rule, "exploration") else 0.0

    def steps_wanted(self) -> int:
        if self._setup.settings.algorithm.learns_during_play:
            return STEPS_PER_ROUND
        return self._warm_up_left or self._pace.steps_until(UPDATES_PER_COLLECT)

    def store(self, trajectories: Trajectories) -> None:
        self.replay.add(trajectories)
        warming_up = min(self._warm_up_left, trajectories.num_steps)
        self._warm_up_left -= warming_up
        self._pace.unspent += trajectories.num_steps - warming_up
        if self._streams.signals:
            self._reward_pace.unspent += trajectories.num_steps - warming_up
        self._unobserved.append(trajectories)

    def outdate_experience(self) -> None:
        self._sampler.outdate()

    def learn(self, step: int) -> int:
        setup, settings = self._setup, self._settings
        progress = step / setup.settings.max_steps
        rate = scheduled(
            settings.learning_rate_schedule, settings.learning_rate, FINAL_LEARNING_RATE, progress
        )
        if self.replay.num_steps:
            self._loop.prepare(self._sample, rate)
        if self.replay.num_steps < min(settings.batch_size, settings.buffer_size):
            return 0

        while self._unobserved:
            self._sampler.observe(self._unobserved.pop(0))
        if self._pace.due:
            done, metrics = self._loop.run(self._pace.due, self._sample, rate)
            self._pace.spend(done)
            self.updates += done
            setup.report(metrics)
            if self._cloning:
                self._cloning.update(step, times=done)
        if self._reward_pace.due:
            done, metrics = self._reward_loop.run(self._reward_pace.due, self._sample_steps, ())
            self._reward_pace.spend(done)
            setup.report(metrics)
        return 0

    def _sample(self, part: slice) -> Any:
        return self._sampler.draw(self.replay, part.stop - part.start)

    def _gradient_step(self, drawn: Any, learning_rate: tf.Tensor) -> Metrics:
        metrics = self.rule.gradient_step(self._sampler.to_batch(drawn), learning_rate)
        return {"Policy/Learning Rate": learning_rate, **metrics}

    def _sample_steps(self, part: slice) -> tuple[Transitions, np.ndarray]:
        rng, replay, count = self._setup.rng, self.replay, part.stop - part.start
        at = replay.sample(rng, count, self._setup.chunks_in(self._settings.batch_size))
        return Transitions.gather(replay.rows, replay.terminates, at), draw_seeds(rng, count)

    def variables(self) -> dict[str, tf.Variable]:
        variables = (
            state_variables({**self.rule.state, **self._sampler.state}) | self._streams.variables()
        )
        for optimizer in self.rule.optimizers:
            variables |= optimizer.variables()
        return variables | (self._cloning.optimizer.variables() if self._cloning else {})

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        counters = {
            "updates": self.updates,
            "warm_up_left": self._warm_up_left,
            "unspent_steps": str(self._pace.unspent),
            "unspent_reward_steps": str(self._reward_pace.unspent),
        }
        arrays = self.replay.arrays() if self._settings.save_replay_buffer else {}
        return counters, {_REPLAY + name: array for name, array in arrays.items()}

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        settings = self._settings
        self.updates = counters["updates"]
        replay = {k.removeprefix(_REPLAY): x for k, x in arrays.items() if k.startswith(_REPLAY)}
        if self.replay.fits(replay):
            self.replay.restore(replay)
            self._warm_up_left = counters["warm_up_left"]
            self._pace.unspent = Fraction(counters["unspent_steps"])
            self._reward_pace.unspent = Fraction(counters["unspent_reward_steps"])
        elif self.updates:
            refill = min(REFILL_BATCHES * settings.batch_size, settings.buffer_size)
            self._warm_up_left = max(settings.buffer_init_steps, refill)
            logger.info(
                "%s, so learning goes on after %d new steps.",
                "The saved replay holds other types of observation than the environment now sends"
                if replay
                else "The checkpoint has no replay (save_replay_buffer: true keeps it)",
                self._warm_up_left,
            )
