"""Proximal policy optimization: Schulman et al. 2017, arXiv:1707.06347.

MA-POCA is this same update, with a critic that sees the whole team. The game waits only for the
actor's steps. The critic's and the reward models' steps are deferred to the background: their
targets are fixed before an update and the actor never reads their weights, so they end where they
would have beside the actor.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Chunks
from kerasrl.data.game_change import GameChange
from kerasrl.data.returns import EpisodeCarry
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.cloning import make_cloning
from kerasrl.learners.ppo.buffer import ActorBatch, BufferSizeCheck, DeferredBatch, Minibatches
from kerasrl.learners.ppo.critic import VALUE_WEIGHT, BufferEstimates, OnPolicyCritic, StateValues
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.adam import FINAL_BETA, FINAL_EPSILON, FINAL_LEARNING_RATE, Adam, scheduled
from kerasrl.networks.compiled import Metrics, StoppedWhileCompiling
from kerasrl.networks.losses import approximate_kl, clipped_policy_loss, is_clipped, masked_mean
from kerasrl.networks.normalizer import AnyMoments, prepare
from kerasrl.networks.variables import named_variables

if TYPE_CHECKING:
    from kerasrl.learners.ppo import PPOSettings

KL_TAG = "Policy/Approx KL"
GRACE_SECONDS = 1.0
"""How long a stopping run waits for deferred steps. A closing window leaves 5 s, with the save."""


class Annealed(NamedTuple):
    learning_rate: Any
    epsilon: Any
    beta: Any


def make_ppo(setup: LearnerSetup) -> "PPO":
    settings: PPOSettings = setup.settings.hyperparameters
    streams = setup.reward_streams(scale_extrinsic=settings.scale_rewards)
    critic = StateValues(setup, streams, lambd=settings.lambd, shared=settings.shared_critic)
    return PPO(setup, streams, critic)


class PPO:
    """The on-policy learner: fills a buffer, and then trains on it for some epochs."""

    def __init__(self, setup: LearnerSetup, streams: RewardStreams, critic: OnPolicyCritic) -> None:
        settings: PPOSettings = setup.settings.hyperparameters
        cloning = make_cloning(setup)
        self.updates = 0
        self.rollout_size = settings.buffer_size
        self._setup = setup
        self._settings = settings
        self._streams = streams
        self._critic = critic
        self._cloning = cloning
        self._buffer: list[Trajectories] = []
        self._buffered = 0
        self._size_check = BufferSizeCheck(setup)
        self._unpadded_share = 1.0
        normalizes = bool(setup.policy.preprocessor.normalizers)
        self._estimates = BufferEstimates(critic, setup.background, early=not normalizes)

        # One body, a user's one encoder, or one norm for both gradients, ties each of the actor's
        # steps to the critic's.
        actor = named_variables(setup.policy, "policy")
        both = actor | critic.variables()
        learned = [id(variable) for variable in both.values() if variable.trainable]
        shares_weights = critic.shares_body or len(set(learned)) < len(learned)
        self._is_coupled = shares_weights or bool(settings.max_grad_norm)
        self._optimizer = Adam(
            both if self._is_coupled else actor,
            name="optimizer",
            max_grad_norm=settings.max_grad_norm,
        )
        per_epoch = max(1, settings.buffer_size // settings.batch_size)
        block = min(256, 2 * per_epoch * max(1, settings.num_epoch))
        self._loop = setup.compile(self._gradient_step, max_block=block)
        self._has_deferred_steps = not self._is_coupled or bool(streams.signals)
        self._deferred_loop = setup.compile(
            self._deferred_step,
            max_block=block,
            allow_xla=streams.prefers_xla,
            grace_seconds=GRACE_SECONDS,
        )
        self._critic_optimizer = Adam(
            {} if self._is_coupled else critic.variables(), name="optimizer"
        )
        self.optimizers = [self._optimizer, self._critic_optimizer]
        self.optimizers += [signal.optimizer for signal in streams.signals.values()]
        self.optimizers += [cloning.optimizer] if cloning else []

    def exploration(self, step: int) -> float:
        return 0.0

    def steps_wanted(self) -> int:
        room = self._settings.buffer_size + 1 - self._buffered
        return max(1, int(room * self._unpadded_share))

    def store(self, trajectories: Trajectories) -> None:
        self._buffer.append(trajectories)
        self._size_check.note_stored(len(trajectories.rows))
        # As in ML-Agents, the padding of short sequences counts toward `buffer_size`.
        length = self._setup.sequence_length
        padded = len(Chunks.cut(trajectories, length)) * length
        self._buffered += padded
        self._unpadded_share = trajectories.num_steps / padded
        if not self._loop.is_prepared:
            self._start_compiling(trajectories)
        self._estimates.add(trajectories)

    def learn(self, step: int) -> int:
        if self._buffered > self._settings.buffer_size:
            self._finish_deferred()  # Until then, the critic may hold the buffer before.
            self._size_check.make_room_for_update()
            trajectories = Trajectories.concatenate(self._buffer)
            self.free_memory()
            self._update(trajectories, step)
        return 0

    def adapt(self, change: GameChange) -> None:
        """Empties the buffer if it holds steps of the old game."""
        is_stale = change.rewards_changed or change.dynamics_changed
        if is_stale and sum(table.num_steps for table in self._buffer) > change.new_steps:
            self._finish_deferred()
            self._estimates.clear()
            self._size_check.held = 0
            self.free_memory()

    def free_memory(self) -> None:
        self._buffer, self._buffered = [], 0

    def _update(self, trajectories: Trajectories, step: int) -> None:
        setup, settings = self._setup, self._settings

        estimates = self._estimates.take(trajectories)
        assessment = self._critic.assess(trajectories, estimates, self._streams.score)
        setup.report(assessment.metrics)
        minibatches = Minibatches(setup, trajectories, assessment)

        # Epochs run together in the graph, unless each may have to be the last.
        schedule, first_step, taken = self._schedule(step), int(self._optimizer.steps), 0
        epochs_at_once = 1 if settings.target_kl else max(1, settings.num_epoch)
        for _ in range(settings.num_epoch // epochs_at_once):
            count, gather = minibatches.draw(epochs_at_once, with_critic=self._is_coupled)
            steps, metrics = self._loop.run(count, gather, schedule)
            taken += steps
            setup.report(metrics)
            # A KL that is NaN is within no target.
            is_off_target = settings.target_kl and not metrics[KL_TAG] <= settings.target_kl
            if is_off_target or setup.should_stop():
                break

        if self._cloning:
            self._cloning.update(step)
        self.updates += 1
        if taken and self._has_deferred_steps:
            self._defer(taken, minibatches, schedule)
        # Steps were skipped, so the run may have diverged. It must not play on until that is known.
        if int(self._optimizer.steps) < first_step + taken:
            self._finish_deferred()

    def _gradient_step(self, batch: ActorBatch, schedule: Annealed) -> Metrics:
        """Trains the actor on one minibatch, and the critic too if the two are coupled."""
        policy, steps, valid = self._setup.policy, batch.steps, batch.steps.valid
        observations = policy.preprocessor(steps.observations)
        with tf.GradientTape() as tape:
            features, _ = policy.body(
                observations, memory=steps.memory, length=self._setup.sequence_length
            )
            distribution = policy.head(features, steps.action_masks)
            log_probs = distribution.log_probs(steps.continuous_actions, steps.discrete_actions)
            log_ratios = (log_probs - batch.old_log_probs) * valid[:, tf.newaxis]
            if self._settings.joint_ratio:
                log_ratios = tf.reduce_sum(log_ratios, axis=1, keepdims=True)

            policy_losses = clipped_policy_loss(log_ratios, batch.advantages, schedule.epsilon)
            policy_loss = masked_mean(policy_losses, valid)
            entropy = masked_mean(distribution.entropy(), valid)
            critic_loss = tf.zeros(())
            critic_metrics: Metrics = {}
            if self._is_coupled:
                targets, epsilon = batch.critic_targets, schedule.epsilon
                critic_loss, critic_metrics = self._critic.loss(
                    targets, observations, features, valid, epsilon, policy.preprocessor
                )
            loss = policy_loss + VALUE_WEIGHT * critic_loss - schedule.beta * entropy
        self._optimizer.minimize(tape, loss, schedule.learning_rate)

        return {
            "Losses/Policy Loss": tf.abs(policy_loss),
            KL_TAG: masked_mean(approximate_kl(log_ratios), valid),
            "Policy/Clip Fraction": masked_mean(is_clipped(log_ratios, schedule.epsilon), valid),
            "Policy/Learning Rate": schedule.learning_rate,
            "Policy/Epsilon": schedule.epsilon,
            "Policy/Beta": schedule.beta,
            **critic_metrics,
        }

    def _deferred_step(
        self, batch: DeferredBatch, constants: tuple[Annealed, tuple[AnyMoments, ...]]
    ) -> Metrics:
        """Trains the critic and the reward models on one of the actor's minibatches."""
        schedule, moments = constants
        metrics: Metrics = {}
        if not self._is_coupled:
            sensors = self._setup.policy.preprocessor.normalizers
            preprocess = functools.partial(
                prepare, moments=dict(zip(sensors, moments, strict=True))
            )
            targets, observations = batch.critic_targets, preprocess(batch.observations)
            with tf.GradientTape() as tape:
                loss, metrics = self._critic.loss(
                    targets, observations, None, batch.valid, schedule.epsilon, preprocess
                )
                loss *= VALUE_WEIGHT
            self._critic_optimizer.minimize(tape, loss, schedule.learning_rate)
        return {**metrics, **self._streams.gradient_step(batch.transitions, batch.seed)}

    def _defer(self, count: int, minibatches: Minibatches, schedule: Annealed) -> None:
        """Queues `count` deferred steps, whose metrics go into this update's summary."""
        background, period = self._setup.background, self._setup.statistics.present_period()
        inputs = self._deferred_inputs(minibatches, schedule)
        job = background.submit(self._deferred_loop.run, count, *inputs)

        def report() -> None:
            with contextlib.suppress(StoppedWhileCompiling):
                for tag, value in job.result().metrics.items():
                    period.add(tag, value)

        background.add_callback(report, after=job)

    def _deferred_inputs(
        self, minibatches: Minibatches, schedule: Annealed
    ) -> tuple[Callable[[slice], DeferredBatch], Any]:
        """Returns the loop's arguments. Moments are copied, as normalizers move on in play."""
        gather = functools.partial(
            minibatches.gather_again,
            for_critic=not self._is_coupled,
            for_rewards=bool(self._streams.signals),
        )
        normalizers = self._setup.policy.preprocessor.normalizers.values()
        return gather, (schedule, tuple(x.read_moments() for x in normalizers))

    def _finish_deferred(self) -> None:
        self._setup.background.wait()
        self._setup.background.raise_if_failed()

    def _schedule(self, step: int) -> Annealed:
        given, progress = self._settings, step / self._setup.settings.max_steps
        return Annealed(
            scheduled(
                given.learning_rate_schedule, given.learning_rate, FINAL_LEARNING_RATE, progress
            ),
            scheduled(given.epsilon_schedule, given.epsilon, FINAL_EPSILON, progress),
            scheduled(given.beta_schedule, given.beta, FINAL_BETA, progress),
        )

    def _start_compiling(self, trajectories: Trajectories) -> None:
        """Compiles the update while the first buffer fills. Nothing is learned or kept."""
        self._finish_deferred()
        no_rewards = np.zeros((len(trajectories.rows), len(self._streams.names)), np.float32)
        estimates = self._critic.estimate(trajectories, EpisodeCarry(self._critic.memory_size))
        assessment = self._critic.assess(trajectories, estimates, lambda *_: no_rewards)
        minibatches = Minibatches(self._setup, trajectories, assessment)
        _, gather = minibatches.draw(1, with_critic=self._is_coupled)
        # A checkpoint holds one count of steps. From here on, each optimizer counts its own.
        self._critic_optimizer.steps.assign(self._optimizer.steps)
        if self._has_deferred_steps:
            self._deferred_loop.prepare(*self._deferred_inputs(minibatches, self._schedule(0)))
        self._loop.prepare(gather, self._schedule(0))

    def variables(self) -> dict[str, tf.Variable]:
        variables = self._critic.variables() | self._streams.variables()
        variables |= self._optimizer.variables() | self._critic_optimizer.slots()
        return variables | (self._cloning.optimizer.variables() if self._cloning else {})

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"updates": self.updates}, {}

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.updates = counters["updates"]
