"""The learner `auto`: what it stores, which updates are due, and under which schedule."""

import functools
import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.data.game_change import GameChange
from kerasrl.data.replay import MAX_TEAMMATES
from kerasrl.data.returns import RunningReturns
from kerasrl.data.teams import TeamLedger
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.auto import sizing
from kerasrl.learners.auto.batches import Batch, BatchShape, WindowSampler
from kerasrl.learners.auto.critics import ReturnScale
from kerasrl.learners.auto.exploration import (
    Cooling,
    Novelty,
    SearchProgress,
    StuckDetector,
    Surprises,
)
from kerasrl.learners.auto.settings import demonstration_settings
from kerasrl.learners.auto.update import ActorCritic, Schedule
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.replay_feed import BLOCK, ReplayFeed
from kerasrl.learners.rewards.streams import EXTRINSIC
from kerasrl.networks.compiled import MinibatchLoop
from kerasrl.networks.images import GridEncoder, PlainEncoder
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import State, named_variables, state_variables
from kerasrl.rollout.requests import Exploration, Weights

logger = logging.getLogger(__name__)

STEPS_PER_ROUND = 128
"""Learning overlaps play, so the policy that acts is this many steps behind."""
RAM_SHARE = 0.25
LEAST_ROWS = 10_000
"""So many of the newest rows are drawn from, even if some are of an earlier lesson."""

FIRST_ENTROPY_SHARE = 0.4
WIDE_DEVIATION, WIDE_ENTROPY_SHARE, TELLING_SURPRISES = 0.5, 0.95, 20.0
"""Until the rewards have told something, a sure policy would only be sure of the critics' noise."""
SEARCH_DEVIATION, SEARCH_ENTROPY_SHARE = 0.3, 0.3
LEAST_TEMPERATURE, BLUFFING = 1e-4, 0.2
"""Under self-play, an episode pays up to BLUFFING, in the critics' units, for a nat a decision."""
# In steps played, since `max_steps` is mostly far too long to go by.
ENTROPY_STEPS = CLONING_STEPS = 10_000
SETTLING_STEPS, LEAST_RATE_SHARE = 20_000, 0.2
LAST_RATE_SHARE = 0.05
"""The learning rate cools down to this by `max_steps`, so that the last model is a steady one."""
HEAD_START, PRETRAINED_STEPS = 1000, 30_000
"""A trained actor waits for this many of the critics' updates, and counts as this far along."""
RELEARNING_UPDATES = 500
"""Due at once when the replay's rewards have been rewritten."""
SCALE_JUMP, MOST_LAG = 1.5, 3.0
"""The critics follow a smaller rise of the returns' scale by themselves."""
RECENT_STEPS = 1000
"""The span over which `reward_changes` is averaged."""
SHORT_EPISODE = 30  # decisions
FITTING_ROWS = 256
RESHAPING_STEPS = 5000
"""Another length of sequence takes another compilation, so it is chosen only this often."""


@attrs.define
class _Counters:
    """What a checkpoint holds of the run so far, beside the variables."""

    task_began: int = 0  # the step at which the present lesson or game began
    agents: int = 0  # the most that have decided in one exchange
    teammates: int = 0
    has_true_ends: bool = False
    scale_lag: float = 0.0  # the log of how far the returns' scale is ahead of the target critics
    reward_changes: float = 0.0  # the share of recent steps that paid otherwise than the one before


class Auto:
    """Trains the policy that is exported and, while that is stuck, a second one that searches.

    Only the searcher is paid for novelty. The policy learns from its steps, by the game's rewards.
    """

    def __init__(self, setup: LearnerSetup) -> None:
        self.updates = 0
        self.rollout_size = None
        self._setup, policy = setup, setup.policy
        self._settings = settings = sizing.sized(setup.settings.hyperparameters, policy.spec)
        self._streams = streams = setup.reward_streams()
        self._gamma = gamma = float(streams.gammas.max())
        # All signals add up under the highest γ. One that pays at every step keeps its worth.
        horizons = 1 / np.maximum(1 - streams.gammas, 1e-3)
        self._weights = horizons / horizons.max()
        self._scale, self._surprises = ReturnScale(gamma), Surprises(gamma)
        self._stuck, self._novelty = StuckDetector(gamma), Novelty(policy.spec.sensors)
        self._cooling = Cooling(settings.lowest_temperature)
        self._feed = ReplayFeed(setup, streams, 1, ram_share=RAM_SHARE)
        self.replay = self._feed.replay
        self._ledger = TeamLedger()
        self._counters = _Counters()
        self._is_pretrained = tf.Variable(float(setup.is_pretrained), trainable=False)
        # A count of its own, since a resume may be the first to bring demonstrations.
        self._cloned_steps = tf.Variable(0.0, trainable=False)
        self._fresh_rows = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._durations, self._episode_lengths = RunningReturns(1.0), deque[int](maxlen=100)
        self._unobserved: list[Trajectories] = []

        shown = None
        if given := demonstration_settings(setup.settings):
            expert = setup.load_expert(given.demo_path, given.demo_pairing)
            shown = setup.replay(capacity=expert.num_steps + 1)
            shown.add(expert)
            self._scale.make_room_for(expert, self._extrinsic_weight() * _game_rewards(expert))
        self._clones = shown is not None
        self._sampler = WindowSampler(
            policy.spec,
            self.replay,
            shown,
            setup.rng,
            recent_share=settings.recent_share,
            shifts_images=settings.shift_images and policy.settings.vis_encode_type != "grid",
            needs_transitions=bool(streams.signals),
        )
        if policy.body.memory and not setup.is_pretrained:
            policy.body.memory.spread_time_scales(settings.memory_span)
        self.agent = self._make_agent(policy)
        self._searcher: ActorCritic | None = None
        self._searcher_weights: Weights | None = None
        self._loops: dict[tuple[ActorCritic, BatchShape], MinibatchLoop] = {}
        self._shape = sizing.batch_shape(settings, policy, (), 0)
        self._step = self._shape_step = 0
        self.optimizers = [*self.agent.optimizers, *(x.optimizer for x in streams.signals.values())]

    def exploration(self, step: int) -> float:
        return float(self._feed.is_playing_uniformly(step))

    def explorer(self) -> Exploration:
        assert self._settings.noise_hold
        continuous, discrete = (1 / self._setup.policy.head.temperatures.numpy()).tolist()
        return Exploration(
            scored_share=self._settings.scored_share,
            noise_scales=(1.0, 1.0) if self._searcher_weights else (continuous, discrete),
            longest_hold=self._settings.noise_hold,
            weights=self._searcher_weights,
        )

    def steps_wanted(self) -> int:
        return STEPS_PER_ROUND

    def store(self, trajectories: Trajectories) -> None:
        counters, segments = self._counters, trajectories.segments
        team = self._ledger.settle(trajectories) if segments.groups.any() else None
        places = self._feed.add(trajectories, team)
        self._novelty.add(trajectories, places)
        self._fresh_rows.assign_add(len(places))
        _, deciding = np.unique(
            trajectories.rows.exchanges[trajectories.is_step], return_counts=True
        )
        counters.agents = max(counters.agents, int(deciding.max()))
        counters.has_true_ends |= bool(segments.terminated.any())
        self._cloned_steps.assign_add(trajectories.num_steps * float(self._clones))
        if team:
            _, is_there = self.replay.teammates(places, MAX_TEAMMATES)
            counters.teammates = max(counters.teammates, int(is_there.sum(axis=1).max()))
            rows = attrs.evolve(
                trajectories.rows, rewards=team.rewards, group_rewards=0 * team.rewards
            )
            trajectories = Trajectories(rows, segments)
        self._unobserved.append(trajectories)

    def learn(self, step: int) -> int:
        self._step, feed = step, self._feed
        while self._unobserved:
            self._observe(self._unobserved.pop(0))
        if not feed.replay.usable_steps:
            return 0
        self._plan()
        schedule, draw = self._schedule(), functools.partial(self._draw, None)
        is_new = not self.updates and not self._is_pretrained.numpy()
        unfitted = self._encoders_to_fit(self._setup.policy) if is_new else {}
        if not unfitted:  # A loop that compiles in the background would undo their new weights.
            self._loop(self.agent).prepare(draw, schedule)
        if feed.has_a_batch and (due := feed.ratio.due):
            if unfitted:
                self._fit_encoders(self._setup.policy)
            done, metrics = self._loop(self.agent).run(due, draw, schedule)
            feed.ratio.spend(done)
            self._temper(schedule)
            self.updates += done
            self._counters.scale_lag *= (1 - self._settings.tau / 2) ** done
            self._setup.report(metrics)
            self._search(done, schedule)
            feed.train_reward_models()
        return 0

    def adapt(self, change: GameChange) -> None:
        """Explores anew, and stops learning from the steps that no longer hold."""
        if change.cause == "scoring":
            return
        self._counters.task_began = self._step
        self._stuck.start_anew()
        self._novelty.forget()
        if change.cause != "play":
            self._fresh_rows.assign(0)
            return
        if change.is_reversal:  # The old steps show only how to play badly.
            change = attrs.evolve(change, relabel=None)
        self._feed.drop_stale_steps(change)
        if change.rewards_changed:
            self._counters.scale_lag = 0.0
            self._scale.start_anew(self.replay, self._extrinsic_weight(), self._setup.rng)
        if change.is_reversal:
            self._start_again()
        if change.relabel and not change.dynamics_changed:
            self._feed.ratio.unspent += RELEARNING_UPDATES * self._feed.ratio.steps_per_update

    def free_memory(self) -> None:
        """Keeps the replay, since a checkpoint holds it."""

    def variables(self) -> dict[str, tf.Variable]:
        state: State = {
            **self.agent.state,
            **self._scale.state,
            **self._novelty.state,
            "surprise_sums": self._surprises.sums,
            "surprise_count": self._surprises.count,
            "is_pretrained": self._is_pretrained,
            "cloned_steps": self._cloned_steps,
            "fresh_rows": self._fresh_rows,
        }
        variables = state_variables(state) | self._streams.variables()
        for optimizer in self.agent.optimizers:
            variables |= optimizer.variables()
        return variables

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        own = {
            "updates": self.updates,
            "step": self._step,
            "counts": attrs.asdict(self._counters),
            "progress": attrs.asdict(self._stuck.progress),
            "temperature": self._cooling.temperature,
        }
        return self._feed.save() | own, {}

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self._feed.restore(counters)
        self.updates, self._step = counters["updates"], counters["step"]
        self._counters = _Counters(**counters["counts"])
        self._stuck.progress = SearchProgress(**counters["progress"])
        self._cooling.temperature = counters["temperature"]

    def _start_again(self) -> None:
        """Resets the networks. Trained ones would stand still under reversed rewards."""
        logger.info("'%s' learns anew, since what used to pay does not.", self._setup.name)
        policy, seed = self._setup.policy, self._setup.next_seed()
        blank = Policy(policy.spec, policy.settings, head=policy.head.kind, seed=seed)
        blank.preprocessor.set_weights(policy.preprocessor.get_weights())
        if blank.body.memory:
            blank.body.memory.spread_time_scales(self._settings.memory_span)
        if self.replay.usable_steps:
            self._fit_encoders(blank)
        fresh = self._make_agent(blank)
        self.agent.copy_from(fresh)
        for name, slot in self.agent.optimizers[0].variables().items():
            slot.assign(fresh.optimizers[0].variables()[name])
        for variable in self._surprises.sums, self._surprises.count, self._is_pretrained:
            variable.assign(tf.zeros_like(variable))
        self._cooling = Cooling(self._settings.lowest_temperature)
        self.updates += 1  # So that the workers get the new weights.

    def _encoders_to_fit(self, policy: Policy) -> dict[int, PlainEncoder | GridEncoder]:
        encoders = policy.body.encoder.sensor_encoders if self._settings.fit_encoders else {}
        return {i: x for i, x in encoders.items() if isinstance(x, PlainEncoder | GridEncoder)}

    def _fit_encoders(self, policy: Policy) -> None:
        """Scales new image encoders to the game's images, which would else hardly get through."""
        for index, encoder in self._encoders_to_fit(policy).items():
            shape = BatchShape(FITTING_ROWS, strides=1, steps=1, teammates=0)
            observations = self._sampler.draw(1, shape, LEAST_ROWS).observations
            prepared = policy.preprocessor([tf.constant(x[0, :, 0]) for x in observations])
            encoder.fit_to(prepared[index])

    def _make_agent(self, policy: Policy, *, weight: float = 1.0) -> ActorCritic:
        """Makes an actor-critic that is paid `weight` times the rewards, plus any novelty."""
        return ActorCritic(
            policy,
            self._settings,
            functools.partial(self._scaled_rewards, weight=weight),
            gamma=self._gamma,
            clones=self._clones,
            seed=self._setup.next_seed(),
        )

    def _observe(self, table: Trajectories) -> None:
        """Moves the running statistics by new experience."""
        own, is_step, segments = _game_rewards(table), table.is_step, table.segments
        rewards = self._streams.score(table, own) @ self._weights
        before = float(self._scale())
        self._scale.update(table, rewards)
        # Left in the old units, going on would look far better than any prize that ends an episode.
        if self.updates and (growth := float(self._scale()) / before) > SCALE_JUMP:
            self._counters.scale_lag = min(self._counters.scale_lag + math.log(growth), MOST_LAG)
        self._surprises.update(rewards[is_step], table.terminates[is_step])
        changes = ~np.isclose(own[1:], own[:-1], rtol=1e-3, atol=0)[is_step[1:] & is_step[:-1]]
        kept = math.exp(-len(changes) / RECENT_STEPS)
        changed = changes.sum() / max(len(changes), 1)
        self._counters.reward_changes = _between(changed, self._counters.reward_changes, kept)
        self._cooling.update(table, own)
        self._stuck.update(table, own)
        lengths = self._durations.advance(table, np.ones(len(own)))[table.final_rows]
        self._episode_lengths.extend(lengths[segments.terminated | segments.truncated])

    def _plan(self) -> None:
        """Chooses the minibatches' shape, and the ratio of steps to updates."""
        policy, counters, settings = self._setup.policy, self._counters, self._settings
        if not self._loops or self._step >= 2 * self._shape_step + RESHAPING_STEPS:
            self._shape_step = self._step
            self._shape = sizing.batch_shape(settings, policy, self._episode_lengths, 0)
        self._shape = self._shape._replace(teammates=counters.teammates)
        models = [signal.model for signal in self._streams.signals.values()]
        ratio = settings.steps_per_update or sizing.steps_per_update(
            policy,
            self.agent.critics,
            models,
            self._shape,
            counters.agents,
            uses_muon=bool(settings.muon),
        )
        self._feed.ratio.steps_per_update = Fraction(str(ratio))

    def _schedule(self) -> Schedule:
        settings, counters = self._settings, self._counters
        is_pretrained = float(self._is_pretrained.numpy())
        age = self._step - counters.task_began + is_pretrained * PRETRAINED_STEPS
        settling = max((1 + age / SETTLING_STEPS) ** -0.5, LEAST_RATE_SHARE)
        if settings.cooldown:
            left = 1 - self._step / self._setup.settings.max_steps
            settling *= np.clip(left / settings.cooldown, LAST_RATE_SHARE, 1)
        share = _between(
            settings.entropy_share, FIRST_ENTROPY_SHARE, math.exp(-age / ENTROPY_STEPS)
        )
        untold = math.exp(-float(self._surprises.count.numpy()) / TELLING_SURPRISES)
        wide = 0.0 if is_pretrained or self._stuck.progress.searched_steps else untold
        least = np.full(self.agent.log_temperatures.shape, LEAST_TEMPERATURE)
        if self._setup.settings.self_play:
            share = max(share, settings.self_play_entropy)
        if self._setup.settings.self_play and self._episode_lengths:
            least[1:] = max(LEAST_TEMPERATURE, BLUFFING / np.mean(self._episode_lengths))
        is_long = not self._episode_lengths or np.mean(self._episode_lengths) > SHORT_EPISODE
        schedule = Schedule(
            learning_rate=self._feed.learning_rate(self._step) * settling,
            actor_learns=not is_pretrained or self.updates >= HEAD_START,
            deviation=_between(settings.deviation, WIDE_DEVIATION, wide),
            entropy_share=_between(share, WIDE_ENTROPY_SHARE, wide),
            least_temperatures=least,
            pessimism=counters.has_true_ends,
            # Where the reward changes every few steps, those of later steps are mostly noise.
            lambd=np.clip(1 - 3 * counters.reward_changes, 0, settings.lambd),
            # There, and in short episodes, gaps are clear already. Wider ones end exploration.
            gap_share=is_long * np.clip(1 - 20 * counters.reward_changes, 0, settings.gap_share),
            value_share=math.exp(-counters.scale_lag),
            cloning_weight=math.exp(-self._cloned_steps.numpy() / CLONING_STEPS),
            trusts_demonstrations=untold,
        )
        return Schedule(*(np.asarray(value, np.float32) for value in schedule))

    def _temper(self, schedule: Schedule) -> None:
        """Sets the exported model's temperatures. Choices stay as warm as self-play needs them."""
        cooling = self._cooling
        if self._stuck.progress.is_stuck:
            cooling.temperature = 1.0
        elif not schedule.actor_learns:  # It plays as in the run that it came from.
            cooling.temperature = float(self._setup.policy.head.temperatures.numpy()[0])
        needed = schedule.least_temperatures / np.exp(self.agent.log_temperatures.numpy())
        needed = needed[1:].max(initial=0) if self._setup.settings.self_play else 0
        choices = np.clip(needed, cooling.temperature, 1)
        self._setup.policy.head.temperatures.assign([cooling.temperature, choices])
        self._setup.report({"Policy/Temperature": cooling.temperature})

    def _search(self, updates: int, schedule: Schedule) -> None:
        """Starts, trains or ends the searcher."""
        is_stuck = self._stuck.progress.is_stuck and self._settings.novelty > 0
        self._setup.report({"Policy/Searching": float(is_stuck)})
        if not is_stuck:
            self._searcher_weights = None
            return
        searcher = self._searcher = self._searcher or self._make_agent(
            self._setup.copy_policy(), weight=self._settings.search_reward
        )
        if self._searcher_weights is None:
            self._start_search(searcher)
        searcher.policy.preprocessor.set_weights(self._setup.policy.preprocessor.get_weights())
        wide = schedule._replace(
            learning_rate=np.asarray(self._feed.learning_rate(self._step), np.float32),
            actor_learns=np.ones((), np.float32),
            deviation=np.asarray(SEARCH_DEVIATION, np.float32),
            entropy_share=np.asarray(SEARCH_ENTROPY_SHARE, np.float32),
        )
        self._loop(searcher).run(updates, functools.partial(self._draw, self._bonuses), wide)
        weights = named_variables(searcher.policy.body, "policy/body")
        weights |= named_variables(searcher.policy.head, "policy/head")
        self._searcher_weights = Weights({k: x.numpy() for k, x in weights.items()}, self.updates)

    def _start_search(self, searcher: ActorCritic) -> None:
        """Copies the policy into the searcher. A policy from another run then counts as new."""
        logger.debug("'%s' earns nothing new, so it searches.", self._setup.name)
        searcher.copy_from(self.agent)
        if self._is_pretrained.numpy():
            self._is_pretrained.assign(0.0)
            self._counters.task_began = self._step

    def _loop(self, agent: ActorCritic) -> MinibatchLoop:
        if (key := (agent, self._shape)) not in self._loops:
            self._loops[key] = self._setup.compile(
                agent.gradient_step, max_block=BLOCK, allow_xla=self._streams.prefers_xla
            )
        return self._loops[key]

    def _draw(self, novelty: Callable[[np.ndarray], np.ndarray] | None, part: slice) -> Batch:
        """Draws minibatches from the present lesson, or as far back as self-play's window goes."""
        rows = int(self._fresh_rows.numpy())
        if self_play := self._setup.settings.self_play:
            rows = min(rows, self_play.save_steps * self_play.window)
        return self._sampler.draw(
            part.stop - part.start, self._shape, max(rows, LEAST_ROWS), novelty
        )

    def _bonuses(self, rows: np.ndarray) -> np.ndarray:
        """Returns centered bonuses. Uncentered, mere survival would overflow the critics' bins."""
        bonuses = self._novelty.bonuses(rows)
        return self._settings.novelty * (bonuses - bonuses.mean())

    def _scaled_rewards(self, batch: Batch, *, weight: float = 1.0) -> tf.Tensor:
        each = self._streams.rewards(batch.transitions, tf.reshape(batch.rewards, [-1]))
        total = tf.reshape(tf.reduce_sum(each * self._weights, axis=1), batch.rewards.shape)
        return weight * total / self._scale() + batch.novelty

    def _extrinsic_weight(self) -> float:
        signals = self._setup.settings.reward_signals
        if EXTRINSIC not in signals:
            return 0.0
        return signals[EXTRINSIC].strength * float(self._weights[list(signals).index(EXTRINSIC)])


class AutoValues:
    """The lowest critic's Q of the likeliest action, in the game's units."""

    def __init__(self, setup: LearnerSetup) -> None:
        gamma = max(signal.gamma for signal in setup.settings.reward_signals.values())
        settings = sizing.sized(setup.settings.hyperparameters, setup.policy.spec)
        self._agent = ActorCritic(
            setup.policy, settings, lambda batch: batch.rewards, gamma=gamma, clones=False, seed=0
        )
        self._scale = ReturnScale(gamma)
        critics = named_variables(self._agent.critics, "critics").items()
        self.state = {**{k: x for k, x in critics if "/team" not in k}, **self._scale.state}

    def __call__(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        return self._agent.likeliest_values(prepared, action_masks, memory) * self._scale()


def _game_rewards(table: Trajectories) -> np.ndarray:
    return np.asarray(table.rows.rewards + table.rows.group_rewards)


def _between(first: float, second: float, share: float) -> float:
    return first + share * (second - first)
