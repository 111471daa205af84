"""All of a behavior's reward signals, each a stream with its own strength and discount."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import attrs
import keras
import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Selection, Transitions
from kerasrl.data.returns import RunningReturns
from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Trajectories
from kerasrl.errors import ConfigError
from kerasrl.learners.rewards.curiosity import RND, Curiosity
from kerasrl.learners.rewards.gail import GAIL, ExpertSteps
from kerasrl.networks.adam import Adam
from kerasrl.networks.compiled import BulkFunction, Metrics
from kerasrl.networks.layers import Seeds
from kerasrl.networks.normalizer import Normalizer, Preprocessor
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import named_variables, prefers_xla
from kerasrl.settings import (
    CuriositySettings,
    CustomSignalSettings,
    DemoPairing,
    ExtrinsicSettings,
    GAILSettings,
    RewardSignalSettings,
    RNDSettings,
)
from kerasrl.system.internals import borrowed_generators
from kerasrl.system.plugins import load_object, user_code
from kerasrl.system.statistics import Statistics

LearnedSettings = CuriositySettings | RNDSettings | GAILSettings | CustomSignalSettings
ExpertLoader = Callable[[str, DemoPairing], Trajectories]
"""Reads the demonstrations at a path, in the policy's terms."""

EXTRINSIC = "extrinsic"


class RewardModel(Protocol):
    """A Keras Model that scores steps. It has all its variables once it is constructed.

    Both methods are traced into a graph. Their observations are float32: pixels run from 0 to 1,
    and vectors are standardized if the signal's `network_settings` say `normalize`.
    """

    def rewards(self, batch: Transitions) -> tf.Tensor:
        """Returns [N] rewards, before `strength`. Changes no state."""

    def training_loss(self, batch: Transitions, seed: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """Returns the scalar to minimize, and scalar metrics by TensorBoard tag.

        Runs once per gradient step, so state that is not learned by gradient may move here.
        `seed` is for TensorFlow's stateless random functions.
        """


class RewardStreams:
    """A behavior's S reward streams, in the order of the configuration.

    Attributes:
        gammas: [S].
        is_episodic: [S]. The others bootstrap through an episode's end, so that a curious agent
            does not fear it.
    """

    def __init__(
        self,
        settings: Mapping[str, RewardSignalSettings],
        policy: Policy,
        load_expert: ExpertLoader,
        statistics: Statistics,
        *,
        scale_extrinsic: bool = False,
        seed: int,
    ) -> None:
        seeds = Seeds(seed)
        self.names = list(settings)
        self.gammas = np.array([signal.gamma for signal in settings.values()], np.float32)
        self.is_episodic = np.array([_is_episodic(signal) for signal in settings.values()])
        self.signals = {
            name: LearnedSignal(name, signal, policy, load_expert, seed=next(seeds))
            for name, signal in settings.items()
            if not isinstance(signal, ExtrinsicSettings)
        }
        self.prefers_xla = all(signal.prefers_xla for signal in self.signals.values())
        self._strengths = {name: signal.strength for name, signal in settings.items()}
        self._scalers = {
            name: RewardScaler(signal.gamma)
            for name, signal in settings.items()
            if (scale_extrinsic if name == EXTRINSIC else _is_normalized(signal))
        }
        self._statistics = statistics
        self._episode_sums = {name: RunningReturns(1.0) for name in self.signals}
        self._learned_in_bulk = BulkFunction(self._learned_rewards)

    def score(self, trajectories: Trajectories, extrinsic: np.ndarray) -> np.ndarray:
        """Moves the normalizers by new experience, and returns its [R, S] rewards.

        It must see each table once, in order.
        """
        for signal in self.signals.values():
            signal.adapt(trajectories)
        rewards = {EXTRINSIC: extrinsic} | self._learned_for(trajectories)
        for name, scaler in self._scalers.items():
            scaler.update(trajectories, rewards[name])
            rewards[name] = scaler.scale_array(rewards[name])
        weighted = np.stack([rewards[name] * self._strengths[name] for name in self.names], axis=1)

        segments = trajectories.segments
        ends = trajectories.final_rows[segments.terminated | segments.truncated]
        for name, sums in self._episode_sums.items():
            totals = sums.advance(trajectories, weighted[:, self.names.index(name)])
            self._statistics.add(f"Policy/{name.capitalize()} Reward", totals[ends])
        return weighted

    def rewards(self, batch: Transitions, extrinsic: tf.Tensor) -> tf.Tensor:
        """Returns the current [N, S] rewards inside a graph. Changes no state."""
        rewards = {EXTRINSIC: extrinsic} | self._learned_rewards(batch)
        return tf.stack([self._weigh(name, rewards[name]) for name in self.names], axis=1)

    def gradient_step(self, batch: Transitions, seed: tf.Tensor) -> Metrics:
        """Trains every reward model on one minibatch."""
        metrics: dict[str, tf.Tensor] = {}
        for signal in self.signals.values():
            metrics |= signal.gradient_step(batch, seed)
        return metrics

    def variables(self) -> dict[str, tf.Variable]:
        variables: dict[str, tf.Variable] = {}
        for signal in self.signals.values():
            variables |= signal.variables()
        for name, scaler in self._scalers.items():
            variables |= named_variables(scaler.normalizer, f"rewards/{name}/returns")
        return variables

    def _weigh(self, name: str, rewards: tf.Tensor) -> tf.Tensor:
        scaler = self._scalers.get(name)
        return (scaler(rewards) if scaler else rewards) * self._strengths[name]

    def _learned_rewards(self, batch: Transitions) -> dict[str, tf.Tensor]:
        return {name: signal.rewards(batch) for name, signal in self.signals.items()}

    def _learned_for(self, trajectories: Trajectories) -> dict[str, np.ndarray]:
        if not self.signals:
            return {}
        next_rows, terminates = trajectories.next_rows, trajectories.terminates

        def gather(part: slice) -> Transitions:
            rows = np.arange(part.start, part.stop)
            selection = Selection(rows, rows, next_rows[part], np.ones(len(rows), np.float32))
            return Transitions.gather(trajectories.rows, terminates, selection)

        return dict(self._learned_in_bulk(len(next_rows), gather))


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Returns [count, 2] seeds for `RewardStreams.gradient_step`."""
    return rng.integers(2**30, size=(count, 2), dtype=np.int32)


def _is_episodic(signal: RewardSignalSettings) -> bool:
    if isinstance(signal, CustomSignalSettings):
        return signal.episodic
    return not isinstance(signal, CuriositySettings | RNDSettings)


def _is_normalized(signal: RewardSignalSettings) -> bool:
    return isinstance(signal, CuriositySettings | RNDSettings) and signal.normalize_rewards


class RewardScaler:
    """Divides rewards by the running deviation of their discounted sum.

    Values then stay near 1 whatever the task's units: Burda et al. 2018, arXiv:1810.12894.
    """

    _LIMIT = 10.0

    def __init__(self, gamma: float) -> None:
        self.normalizer = Normalizer(1)
        self._returns = RunningReturns(gamma)

    def update(self, trajectories: Trajectories, rewards: np.ndarray) -> None:
        returns = self._returns.advance(trajectories, rewards)
        self.normalizer.update(returns[trajectories.is_step, np.newaxis])

    def __call__(self, rewards: tf.Tensor) -> tf.Tensor:
        deviation = tf.cast(tf.sqrt(self.normalizer.variance + 1e-12), tf.float32)
        return tf.clip_by_value(rewards / deviation, -self._LIMIT, self._LIMIT)

    def scale_array(self, rewards: np.ndarray) -> np.ndarray:
        """Scales rewards in NumPy, which is far quicker outside a graph."""
        deviation = np.sqrt(self.normalizer.variance.numpy() + 1e-12).astype(np.float32)
        return np.clip(rewards / deviation, -self._LIMIT, self._LIMIT)


class LearnedSignal:
    """A reward model with its own preprocessor and optimizer."""

    def __init__(
        self,
        name: str,
        settings: LearnedSettings,
        policy: Policy,
        load_expert: ExpertLoader,
        *,
        seed: int,
    ) -> None:
        network = attrs.evolve(settings.network_settings, memory=None)
        self._settings = settings = attrs.evolve(settings, network_settings=network)
        self._prefix = f"rewards/{name}"
        self._preprocessor = Preprocessor(policy.spec.sensors, normalize=network.normalize)
        self.model = self._build_model(policy, load_expert, seed)
        weights = named_variables(self.model, "model")
        self.optimizer = Adam(weights, name=f"{self._prefix}/optimizer")
        is_ours = not isinstance(settings, CustomSignalSettings)
        self.prefers_xla = is_ours and prefers_xla(policy.spec.sensors, network)

    def adapt(self, trajectories: Trajectories) -> None:
        """Moves the normalizer. GAIL's stays on the expert's data, which is the fixed side."""
        if self._preprocessor.normalizers and not isinstance(self._settings, GAILSettings):
            self._preprocessor.update(trajectories.rows.observations)

    def rewards(self, batch: Transitions) -> tf.Tensor:
        return tf.ensure_shape(self.model.rewards(self._prepare(batch)), batch.valid.shape)

    def gradient_step(self, batch: Transitions, seed: tf.Tensor) -> Metrics:
        with tf.GradientTape() as tape:
            loss, metrics = self.model.training_loss(self._prepare(batch), seed)
        self.optimizer.minimize(tape, loss, tf.constant(self._settings.learning_rate))
        return metrics

    def variables(self) -> dict[str, tf.Variable]:
        return (
            named_variables(self.model, f"{self._prefix}/model")
            | named_variables(self._preprocessor, f"{self._prefix}/preprocessor")
            | self.optimizer.variables()
        )

    def _prepare(self, batch: Transitions) -> Transitions:
        return batch._replace(
            observations=tuple(self._preprocessor(batch.observations)),
            next_observations=tuple(self._preprocessor(batch.next_observations)),
        )

    def _build_model(self, policy: Policy, load_expert: ExpertLoader, seed: int) -> RewardModel:
        spec, settings = policy.spec, self._settings
        match settings:
            case RNDSettings():
                return RND(spec, settings.network_settings, seed=seed)
            case CuriositySettings():
                # ML-Agents caps the reward at 1 after `strength`. Normalizing takes that place.
                is_capped = settings.strength > 0 and not settings.normalize_rewards
                cap = 1 / settings.strength if is_capped else math.inf
                return Curiosity(spec, settings.network_settings, max_reward=cap, seed=seed)
            case GAILSettings():
                expert = load_expert(settings.demo_path, settings.demo_pairing)
                self._preprocessor.update(expert.rows.observations)
                low, high = policy.from_environment(np.array([spec.actions.low, spec.actions.high]))
                steps = ExpertSteps(expert, self._preprocessor)
                return GAIL(spec, settings, steps, action_bounds=(low, high), seed=seed)
            case CustomSignalSettings():
                make_model = load_object(settings.import_path, setting="reward_signals")
                with borrowed_generators(seed):
                    return _build_users_model(make_model, settings, spec)


def _build_users_model(
    make_model: Callable[..., Any], settings: CustomSignalSettings, spec: BehaviorSpec
) -> RewardModel:
    """Makes the model and tries it on a few blank steps, which also builds lazy Keras layers."""
    name = settings.import_path
    with user_code(f"Creating the reward signal {name!r}"):
        model = make_model(spec, **settings.options)
    methods = all(callable(getattr(model, method, None)) for method in ("rewards", "training_loss"))
    if not isinstance(model, keras.layers.Layer) or not methods:
        raise ConfigError(
            f"reward_signals: {name!r} must be a keras.Model with the methods rewards(batch) and "
            "training_loss(batch, seed). docs/python.md has an example."
        )
    count = 2
    observations = tuple(tf.zeros([count, *sensor.shape]) for sensor in spec.sensors)
    blank = Transitions(
        observations=observations,
        next_observations=observations,
        continuous_actions=tf.zeros([count, spec.actions.continuous_size]),
        discrete_actions=tf.zeros([count, len(spec.actions.branches)], tf.int32),
        terminated=tf.zeros(count),
        valid=tf.ones(count),
    )
    with user_code(f"Trying the reward signal {name!r}"):
        shape = model.rewards(blank).shape
        # Traced only, as running it might move the model's state.
        trial = tf.function(model.training_loss, autograph=False)
        trial.get_concrete_function(blank, tf.zeros(2, tf.int32))
    if shape != (count,):
        raise ConfigError(
            f"reward_signals: {name!r} gave rewards of shape {shape} for {count} steps. "
            "Return one number per step."
        )
    return model
