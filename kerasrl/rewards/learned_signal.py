"""Builds each reward model from its settings, with what it needs to be trained."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import keras
import numpy as np
import tensorflow as tf

from kerasrl.errors import ConfigError
from kerasrl.experience.batches import Transitions
from kerasrl.experience.trajectories import Trajectories
from kerasrl.internals import borrowed_generators
from kerasrl.networks.policy import Policy
from kerasrl.networks.preprocessing import Preprocessor
from kerasrl.networks.variables import named_variables, prefers_xla
from kerasrl.optimization.adam import Adam
from kerasrl.optimization.compiled import Metrics
from kerasrl.plugins import load_object, user_code
from kerasrl.rewards.curiosity import Curiosity
from kerasrl.rewards.gail import GAIL, ExpertSteps
from kerasrl.rewards.protocol import RewardModel
from kerasrl.rewards.rnd import RND
from kerasrl.settings import (
    CuriositySettings,
    CustomSignalSettings,
    DemoPairing,
    GAILSettings,
    RNDSettings,
)
from kerasrl.spaces.specs import BehaviorSpec

LearnedSettings = CuriositySettings | RNDSettings | GAILSettings | CustomSignalSettings
ExpertLoader = Callable[[str, DemoPairing], Trajectories]
"""Reads the demonstrations at a path, in the policy's terms."""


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
            "training_loss(batch, seed). docs/api.md has an example."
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
