"""The learner `auto`: what it stores, and which updates are due."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.data.game_change import GameChange
from kerasrl.data.replay import MAX_TEAMMATES
from kerasrl.data.teams import TeamLedger
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.auto import sizing
from kerasrl.learners.auto.batches import Batch, BatchShape, WindowSampler
from kerasrl.learners.auto.cooling import Cooling
from kerasrl.learners.auto.critics import ReturnScale
from kerasrl.learners.auto.schedule import Counters, Scheduler
from kerasrl.learners.auto.search import Search, SearchProgress
from kerasrl.learners.auto.settings import demonstration_settings
from kerasrl.learners.auto.update import ActorCritic, Schedule
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.replay_feed import BLOCK, ReplayFeed
from kerasrl.learners.rewards.streams import EXTRINSIC
from kerasrl.networks.compiled import MinibatchLoop
from kerasrl.networks.images import GridEncoder, PlainEncoder
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import State, named_variables, state_variables
from kerasrl.rollout.requests import Exploration

logger = logging.getLogger(__name__)

STEPS_PER_ROUND = 128
"""Learning overlaps play, so the policy that acts is this many steps behind."""
RAM_SHARE = 0.25
LEAST_ROWS = 10_000
"""So many of the newest rows are drawn from, even if some are of an earlier lesson."""
RELEARNING_UPDATES = 500
"""Due at once when the replay's rewards have been rewritten."""
FITTING_ROWS = 256
RESHAPING_STEPS = 5000
"""Another length of sequence takes another compilation, so it is chosen only this often."""


class Auto:
    """Trains the policy that is exported and, while that is stuck, a copy that searches."""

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
        self._scale, self._scheduler = ReturnScale(gamma), Scheduler(setup, settings, gamma)
        self._search = Search(
            policy.spec.sensors,
            lambda: self._make_agent(setup.copy_policy(), weight=settings.search_reward),
            gamma=gamma,
            strength=settings.novelty,
        )
        self._cooling = Cooling(settings.lowest_temperature)
        self._feed = ReplayFeed(setup, streams, 1, ram_share=RAM_SHARE)
        self.replay = self._feed.replay
        self._ledger = TeamLedger()
        self._fresh_rows = tf.Variable(0, dtype=tf.int64, trainable=False)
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
            noise_scales=(1.0, 1.0) if self._search.weights else (continuous, discrete),
            longest_hold=self._settings.noise_hold,
            weights=self._search.weights,
        )

    def steps_wanted(self) -> int:
        return STEPS_PER_ROUND

    def store(self, trajectories: Trajectories) -> None:
        counters, segments = self._scheduler.counters, trajectories.segments
        team = self._ledger.settle(trajectories) if segments.groups.any() else None
        places = self._feed.add(trajectories, team)
        self._search.novelty.add(trajectories, places)
        self._fresh_rows.assign_add(len(places))
        _, deciding = np.unique(
            trajectories.rows.exchanges[trajectories.is_step], return_counts=True
        )
        counters.agents = max(counters.agents, int(deciding.max()))
        self._scheduler.cloned_steps.assign_add(trajectories.num_steps * float(self._clones))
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
        policy, schedule = self._setup.policy, self._schedule()
        is_new = not self.updates and not self._scheduler.is_pretrained
        is_unfitted = is_new and self._encoders_to_fit(policy)
        draw = functools.partial(self._draw, None)
        if not is_unfitted:  # A loop that compiles in the background would undo the fit.
            self._loop(self.agent).prepare(draw, schedule)
        if feed.has_a_batch and (due := feed.ratio.due):
            if is_unfitted:
                self._fit_encoders(policy)
            done, metrics = self._loop(self.agent).run(due, draw, schedule)
            feed.ratio.spend(done)
            self._temper(schedule)
            self.updates += done
            self._scheduler.count_updates(done)
            self._setup.report({**metrics, "Policy/Searching": float(self._search.is_due)})
            self._search_if_stuck(done, schedule)
            feed.train_reward_models()
        return 0

    def adapt(self, change: GameChange) -> None:
        """Explores anew, and stops learning from the steps that no longer hold."""
        if change.cause == "scoring":
            return
        self._scheduler.counters.task_began = self._step
        self._search.start_anew()
        if change.cause != "play":
            self._fresh_rows.assign(0)
            return
        if change.is_reversal:  # The old steps show only how to play badly.
            change = attrs.evolve(change, relabel=None)
        self._feed.drop_stale_steps(change)
        if change.rewards_changed:
            self._scheduler.forget_sizes()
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
            **self._search.novelty.state,
            **self._scheduler.state,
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
            "counts": attrs.asdict(self._scheduler.counters),
            "progress": attrs.asdict(self._search.detector.progress),
            "temperature": self._cooling.temperature,
        }
        return self._feed.save() | own, {}

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self._feed.restore(counters)
        self.updates, self._step = counters["updates"], counters["step"]
        self._scheduler.counters = Counters(**counters["counts"])
        self._search.detector.progress = SearchProgress(**counters["progress"])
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
        self._scheduler.forget_surprises()
        self._cooling = Cooling(self._settings.lowest_temperature)
        self.updates += 1  # So that the workers get the new weights.

    def _encoders_to_fit(self, policy: Policy) -> dict[int, PlainEncoder | GridEncoder]:
        encoders = policy.body.encoder.sensor_encoders if self._settings.fit_encoders else {}
        return {i: x for i, x in encoders.items() if isinstance(x, PlainEncoder | GridEncoder)}

    def _fit_encoders(self, policy: Policy) -> None:
        """Scales new image encoders to the game's images, which would else hardly get through."""
        if encoders := self._encoders_to_fit(policy):
            shape = BatchShape(FITTING_ROWS, strides=1, steps=1, teammates=0)
            observations = self._sampler.draw(1, shape, LEAST_ROWS).observations
            prepared = policy.preprocessor([tf.constant(x[0, :, 0]) for x in observations])
            for index, encoder in encoders.items():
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
        own = _game_rewards(table)
        rewards = self._streams.score(table, own) @ self._weights
        before = float(self._scale())
        self._scale.update(table, rewards)
        if self.updates:
            self._scheduler.follow_scale(float(self._scale()) / before)
        self._scheduler.observe(table, own, rewards)
        self._cooling.update(table, own)
        self._search.detector.update(table, own)

    def _plan(self) -> None:
        """Chooses the minibatches' shape, and the ratio of steps to updates."""
        policy, counters, settings = self._setup.policy, self._scheduler.counters, self._settings
        if not self._loops or self._step >= 2 * self._shape_step + RESHAPING_STEPS:
            self._shape_step = self._step
            self._shape = sizing.batch_shape(settings, policy, self._scheduler.episode_lengths, 0)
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
        rate, progress = self._feed.learning_rate(self._step), self._search.detector.progress
        return self._scheduler(
            self._step, self.updates, rate, has_searched=progress.searched_steps > 0
        )

    def _temper(self, schedule: Schedule) -> None:
        """Sets the exported model's temperatures. Choices stay as warm as self-play needs them."""
        cooling = self._cooling
        if self._search.detector.progress.is_stuck:
            cooling.temperature = 1.0
        elif not schedule.actor_learns:  # It plays as in the run that it came from.
            cooling.temperature = float(self._setup.policy.head.temperatures.numpy()[0])
        needed = schedule.least_temperatures / np.exp(self.agent.log_temperatures.numpy())
        needed = needed[1:].max(initial=0) if self._setup.settings.self_play else 0
        choices = np.clip(needed, cooling.temperature, 1)
        self._setup.policy.head.temperatures.assign([cooling.temperature, choices])
        self._setup.report({"Policy/Temperature": cooling.temperature})

    def _search_if_stuck(self, updates: int, schedule: Schedule) -> None:
        search = self._search
        if not search.is_due:
            search.weights = None
            return
        if search.weights is None:
            logger.debug("'%s' earns nothing new, so it searches.", self._setup.name)
            self._scheduler.count_as_new(self._step)
        draw = functools.partial(self._draw, search.bonuses)
        search.train(
            self.agent,
            schedule._replace(learning_rate=self._feed.learning_rate(self._step)),
            lambda searcher, wide: self._loop(searcher).run(updates, draw, wide),
            version=self.updates,
        )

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

    def _scaled_rewards(self, batch: Batch, *, weight: float = 1.0) -> tf.Tensor:
        own = tf.reshape(batch.rewards, [-1]) - self._scheduler.waiting_cost
        each = self._streams.rewards(batch.transitions, own)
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
        own = {name: x for name, x in critics if "/team" not in name}
        self.state = {**own, **self._agent.gains, **self._scale.state}

    def __call__(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        return self._agent.likeliest_values(prepared, action_masks, memory) * self._scale()


def _game_rewards(table: Trajectories) -> np.ndarray:
    return np.asarray(table.rows.rewards + table.rows.group_rewards)
