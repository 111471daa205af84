"""One behavior within a run: its policy, its learner and its count of steps."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.data.game_change import GameChange
from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Episodes, Trajectories
from kerasrl.errors import TrainingError
from kerasrl.export.acting_graph import ActingGraph
from kerasrl.learners.protocol import DemonstrationCache, LearnerSetup, ReplayLearner
from kerasrl.learners.registry import BUILT_IN_ALGORITHMS
from kerasrl.networks.compiled import StoppedWhileCompiling
from kerasrl.networks.policy import Policy
from kerasrl.networks.rescaling import update_keeping_outputs
from kerasrl.networks.variables import named_variables
from kerasrl.rollout.requests import BehaviorPlan, TeamRequest, Weights
from kerasrl.run.scores.best import meets_target
from kerasrl.settings import BehaviorSettings, settings_to_dict
from kerasrl.store.checkpoint import BehaviorState, SavedBehavior
from kerasrl.store.replay_files import ReplayWriter
from kerasrl.store.replay_loading import load_replay
from kerasrl.system.background import Executor
from kerasrl.system.plugins import user_code
from kerasrl.system.statistics import Aggregation, Statistics, Summary

logger = logging.getLogger(__name__)

REWARD = "Environment/Cumulative Reward"
GROUP_REWARD = "Environment/Group Cumulative Reward"

MAX_SKIPPED_IN_A_ROW = 100
MIN_BUDGET = 32


class Milestone(NamedTuple):
    step: int
    is_summary: bool
    is_checkpoint: bool


class Trainer:
    """Feeds one behavior's experience to its learner, and counts its steps.

    Without a learner, as when it is frozen or for --inference, a behavior only plays.

    Attributes:
        step: Steps learned from.
        first_step: The step at which this process began.
        mean_reward: Own plus group reward per episode, in the latest summary that had any.
        reward_at_target: The score with which it reached `target_reward`.
        was_trained_on_raw_vectors: Its normalizers then move without changing how it acts.
        has_plateaued: Its training has ended, as `stop_on_plateau` asks.
    """

    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        *,
        seed: int,
        learns: bool,
        demonstrations: DemonstrationCache,
        should_stop: Callable[[], bool],
        is_pretrained: bool = False,
        peers: int = 1,
        folder: Path | None = None,
    ) -> None:
        self.name = name
        self.settings = settings
        self.statistics = Statistics()
        self.demonstrations = demonstrations
        self._algorithm = settings.algorithm
        self.step = self.first_step = 0
        self.mean_reward: float | None = None
        self.reward_at_target: float | None = None
        self.has_plateaued = False
        self.was_trained_on_raw_vectors = False
        self._rng = np.random.default_rng([seed, *name.encode(errors="replace")])
        self.policy = Policy(
            spec,
            settings.network_settings,
            head=self._algorithm.head,
            seed=int(self._rng.integers(2**31)),
        )
        self._background = Executor("learner")
        setup = LearnerSetup(
            policy=self.policy,
            settings=settings,
            rng=self._rng,
            name=name,
            statistics=self.statistics,
            demonstrations=demonstrations,
            should_stop=should_stop,
            is_pretrained=is_pretrained,
            peers=peers,
            background=self._background,
        )
        self.variables: dict[str, tf.Variable] = named_variables(self.policy, "policy")
        with self._plugin_code():
            self.learner = self._algorithm.make_learner(setup) if learns else None
            self.variables |= self.learner.variables() if self.learner else {}
        self._replay_learner = self.learner if isinstance(self.learner, ReplayLearner) else None
        self._replay_writer: ReplayWriter | None = None
        if folder and self._replay_learner and settings.hyperparameters.save_replay_buffer:
            size = sum(x.shape.num_elements() * x.dtype.size for x in self.variables.values())
            self._replay_writer = ReplayWriter(self._replay_learner.replay, folder, size)
        self._graph: ActingGraph | None = None
        self._weights: Weights | None = None
        self._normalizer: Weights | None = None
        self._played = 0  # Steps since learning ended. They only pace the summaries.
        self._passed = 0  # The step up to which milestones have fired.
        self._has_skipped = False
        self._has_diverged = False

    @property
    def has_reached_target(self) -> bool:
        return meets_target(self.reward_at_target, self.settings.target_reward)

    @property
    def updates(self) -> int:
        return self.learner.updates if self.learner else 0

    @property
    def is_training(self) -> bool:
        is_done = self.has_reached_target or self.step >= self.settings.max_steps
        return self.learner is not None and not is_done and not self.has_plateaued

    @property
    def wants_experience(self) -> bool:
        return self.is_training and not self._algorithm.is_offline

    @property
    def learns_during_play(self) -> bool:
        return self.is_training and self._algorithm.learns_during_play

    def plan(self) -> BehaviorPlan:
        return BehaviorPlan(
            graph=self._acting_graph().onnx,
            memory_size=self.policy.memory_size,
            time_horizon=self.settings.segment_length,
            deterministic=self.settings.network_settings.deterministic,
            keep_groups_together=self._algorithm.needs_teammates,
            spec=self.policy.spec,
        )

    def team_request(self) -> TeamRequest:
        """Returns the latest policy. Its parts stay the same objects while they are unchanged."""
        if self._weights is None or self._weights.version != self.updates:
            self._weights = Weights(self._acting_graph().weights(), self.updates)
        if self._normalizer is None:
            self._normalizer = Weights(self._acting_graph().normalizer())
        exploration, explorer = 0.0, None
        if self.learner and self.is_training:
            with self._plugin_code():
                exploration = self.learner.exploration(self.step)
            explorer = self._replay_learner and self._replay_learner.explorer()
        return TeamRequest(
            weights=self._weights,
            normalizer=self._normalizer,
            record=self.wants_experience,
            exploration=exploration,
            explorer=explorer,
        )

    def step_budget(self, num_workers: int, *, threaded: bool) -> int:
        """Returns how many steps one worker should gather before this trainer sees them."""
        assert self.learner
        settings, rollout_size = self.settings, self.learner.rollout_size
        if threaded and rollout_size:
            wanted = rollout_size // 2  # Enough to keep the workers busy through an update.
        else:
            # Stopping at each milestone keeps later steps out of its summary and its checkpoint.
            until = min(self._next_milestone(), settings.max_steps) - self.step
            wanted = min(self.learner.steps_wanted(), until)
        budget = max(wanted // num_workers, min(wanted, MIN_BUDGET), 1)
        # A young normalizer still moves fast. Were it not sent often, the first buffer would be
        # acted on raw observations and trained on normalized ones.
        if self.policy.preprocessor.normalizers:
            budget = min(budget, max(MIN_BUDGET, self.step // 4))
        return min(budget, settings.summary_freq, settings.checkpoint_interval)

    def play_budget(self, num_workers: int) -> int:
        """Returns how long one worker may only play, so that each summary has its own episodes."""
        until = self._next_milestone() - self.step - self._played
        return max(until // num_workers, min(MIN_BUDGET, self.settings.summary_freq))

    def take_experience(self, trajectories: Trajectories, policy_version: int) -> None:
        assert self.learner
        for index, normalizer in self.policy.preprocessor.normalizers.items():
            rows = trajectories.rows.observations[index][trajectories.is_step]
            if self.was_trained_on_raw_vectors:
                update_keeping_outputs(self.policy, index, rows)
                self._weights = None
            else:
                normalizer.update(rows)
            self._normalizer = None
        self.learner.store(trajectories)
        if self._replay_writer:
            self._replay_writer.write_ahead()
        self.step += trajectories.num_steps
        self.statistics.add("Policy/Staleness", self.learner.updates - policy_version)

    def adapt(self, change: GameChange) -> None:
        """Tells the learner that the game has changed."""
        if self.learner:
            self.learner.adapt(change)

    def free_memory(self) -> None:
        """Frees the RAM of experience that no checkpoint holds. For a run that is ending."""
        if self.learner:
            self.learner.free_memory()

    def take_episodes(self, episodes: Episodes) -> None:
        add = self.statistics.add
        add(REWARD, episodes.rewards, Aggregation.HISTOGRAM)
        # One short, as in ML-Agents. A walkover has no step to leave out.
        add("Environment/Episode Length", (episodes.lengths - 1).clip(min=0))
        finishers = episodes.in_group & episodes.ended_group
        add(GROUP_REWARD, episodes.group_rewards[finishers], Aggregation.HISTOGRAM)
        if extrinsic := self.settings.reward_signals.get("extrinsic"):
            total = episodes.rewards + episodes.group_rewards
            add("Policy/Extrinsic Reward", extrinsic.strength * total)

    def count_play(self, decisions: int) -> None:
        self._played += decisions

    def learn(self) -> None:
        assert self.learner
        updates = self.learner.updates
        with self._plugin_code(), contextlib.suppress(StoppedWhileCompiling):
            self.step += self.learner.learn(self.step)
        if self.learner.updates != updates:
            period = self.statistics.present_period()
            count_skips = functools.partial(self._count_skipped_steps, period, self.step)
            self._background.add_callback(count_skips)

    def catch_up(self) -> None:
        """Waits for the gradient steps that the learner takes in the background."""
        self._background.close()

    def report_late_steps(self) -> None:
        """Writes the summaries that waited for background gradient steps, if those are done."""
        self._background.run_callbacks()

    def raise_if_diverged(self) -> None:
        self._background.raise_if_failed()
        if self._has_diverged:
            raise TrainingError(
                f"The loss or gradient of '{self.name}' was not finite {MAX_SKIPPED_IN_A_ROW} "
                "times in a row. None of those steps was applied. Look for huge rewards or "
                "observations, or lower learning_rate, and then --resume."
            )

    def milestones(self) -> Iterator[Milestone]:
        """Yields each new multiple of `summary_freq` and `checkpoint_interval` that was passed."""
        summaries, checkpoints = self.settings.summary_freq, self.settings.checkpoint_interval
        while (step := self._next_milestone()) <= self.step + self._played:
            self._passed = step
            yield Milestone(
                step, step % summaries == 0, step % checkpoints == 0 and step <= self.step
            )

    def summarize(
        self, step: int, seconds: float, write: Callable[[Summary], None] = lambda _: None
    ) -> Summary:
        """Returns the summary so far. `write` gets it once the background's losses are in it."""
        was_training = self.learner is not None and step <= self.step
        heading, period = (self.name, step, seconds, was_training), self.statistics.present_period()
        summary = self.statistics.summarize(*heading)
        if was_training and REWARD in summary.scalars:
            self.mean_reward = summary.scalars[REWARD] + summary.scalars.get(GROUP_REWARD, 0.0)
        self._background.add_callback(lambda: write(period.summarize(*heading)))
        return summary

    def state(self) -> BehaviorState:
        self.catch_up()
        counters, arrays = self.learner.save() if self.learner else (None, {})
        return BehaviorState(
            step=self.step,
            variables=self.variables,
            counters={
                "learner": counters,
                "rng": self._rng.bit_generator.state,
                "reward_at_target": self.reward_at_target,
                "has_plateaued": self.has_plateaued,
                "was_trained_on_raw_vectors": self.was_trained_on_raw_vectors,
            },
            arrays=arrays,
            spec=self.policy.spec,
            settings=settings_to_dict(self.settings),
            reward=self.mean_reward,
            learner_version=self._algorithm.state.version,
            replay=self._replay_writer,
        )

    def restore_replay(self, saved: SavedBehavior) -> None:
        """Fills the learner's replay, if it has one. Call it before `restore_progress`."""
        if self._replay_learner:
            blocks = load_replay(saved, self._replay_learner.replay)
            if self._replay_writer:
                self._replay_writer.blocks = blocks

    def restore_progress(
        self,
        step: int,
        reward: float | None,
        counters: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
    ) -> None:
        """Restores everything of `state` but the variables."""
        self.step = self.first_step = self._passed = step
        self.mean_reward = reward
        self.reward_at_target = counters.get("reward_at_target")
        self.has_plateaued = self.settings.stop_on_plateau and counters.get("has_plateaued", False)
        self.was_trained_on_raw_vectors = counters.get("was_trained_on_raw_vectors", False)
        self._rng.bit_generator.state = counters["rng"]
        if self.learner and counters["learner"]:
            self.learner.restore(counters["learner"], arrays)

    def _plugin_code(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context that reports a plug-in's fault as the user's, with its traceback."""
        name = self.settings.trainer_type
        is_ours = name in BUILT_IN_ALGORITHMS
        return contextlib.nullcontext() if is_ours else user_code(f"The learner {name!r}")

    def _next_milestone(self) -> int:
        intervals = self.settings.summary_freq, self.settings.checkpoint_interval
        return min((self._passed // every + 1) * every for every in intervals)

    def _acting_graph(self) -> ActingGraph:
        self._graph = self._graph or ActingGraph(self.policy)
        return self._graph

    def _count_skipped_steps(self, statistics: Statistics, step: int) -> None:
        assert self.learner
        skips = [optimizer.take_skips() for optimizer in self.learner.optimizers]
        if skipped := sum(count for count, _ in skips):
            statistics.add("Losses/Skipped Steps", skipped, Aggregation.SUM)
            if not self._has_skipped:
                logger.warning(
                    "A loss or gradient of '%s' was not finite at step %d, so that gradient step "
                    "was not applied. Losses/Skipped Steps counts any more.",
                    self.name,
                    step,
                )
            self._has_skipped = True
        # A streak that a checkpoint brought along counts only if it goes on.
        self._has_diverged = any(new and streak >= MAX_SKIPPED_IN_A_ROW for new, streak in skips)
