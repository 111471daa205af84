"""A behavior's Keras networks, asked in NumPy."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.inference.trained_policy import Distribution
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.value_functions import ValueFunction
from kerasrl.models.policy_model import PolicyModel
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import state_variables
from kerasrl.settings import BehaviorSettings

Weights = Mapping[str, np.ndarray | tf.Variable]
"""By their names in a checkpoint."""


class KerasNetworks:
    """It plays as an exported model does, and tells what that cannot.

    Args:
        settings, weights: Those of the learner, for its critic. Variables are read at each call.
    """

    def __init__(
        self,
        policy: Policy,
        settings: BehaviorSettings | None = None,
        weights: Weights | None = None,
    ) -> None:
        self.spec, self.memory_size = policy.spec, policy.memory_size
        self.metadata: Mapping[str, Any] = {}
        self._policy = policy
        self._settings = settings
        self._weights = weights or {}
        self._rng = np.random.default_rng()
        actions = self.spec.actions
        widths = actions.num_choices, self.memory_size, actions.continuous_size
        signature = [
            [tf.TensorSpec([None, *sensor.shape]) for sensor in self.spec.sensors],
            *(tf.TensorSpec([None, width]) for width in widths),
        ]
        self._step = tf.function(functools.partial(_step, policy), signature, autograph=False)

    def act(
        self,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray,
        *,
        sample: bool,
    ) -> tuple[Actions, np.ndarray]:
        outputs = self._run(observations, action_masks, memory, sample=sample)
        logits = outputs["logits"]
        if sample:  # The Gumbel-max trick.
            logits = logits + self._rng.gumbel(size=logits.shape)
        choices = [logits[:, branch].argmax(axis=1) for branch in self.spec.actions.branch_slices]
        discrete = np.array(choices, np.int64).reshape(len(choices), len(memory)).T
        return Actions(outputs["continuous"], discrete), outputs["memory"]

    def distribution(
        self,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray,
    ) -> Distribution:
        outputs = self._run(observations, action_masks, memory, sample=False)
        mean, std = outputs["mean"], outputs["std"]
        if not self._policy.squashed:
            scale, offset = self.spec.actions.scaling(self._policy.action_limit)
            mean, std = mean * scale + offset, std * scale
        return Distribution(outputs["probabilities"], mean, std)

    def values(
        self,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray,
    ) -> np.ndarray:
        critic = self._critic
        for name, variable in state_variables(critic.state).items():
            if name not in self._weights or self._weights[name].shape != variable.shape:
                raise ModelError(
                    "This checkpoint has no critic that fits, and so no values. If the behavior "
                    "was frozen, load the run in which it was trained. If an earlier version of "
                    "its learner saved it, --resume trains a critic."
                )
            variable.assign(self._weights[name])
        floats, masks, state = self._tensors(observations, action_masks, memory)
        return np.asarray(critic(self._policy.preprocessor(floats), masks, state))

    def keras_model(self) -> PolicyModel:
        policy = self._policy
        copy = Policy(policy.spec, policy.settings, head=policy.head.kind, seed=0)
        copy.set_weights(policy.get_weights())
        return PolicyModel(copy)

    @functools.cached_property
    def _critic(self) -> ValueFunction:
        if self._settings is None:
            raise ModelError("A .keras file holds no critic, and so no values. Load the run.")
        make = self._settings.algorithm.make_value_function
        if make is None:
            raise ModelError(
                f"trainer_type {self._settings.trainer_type} gives no value for one agent's "
                "observation."
            )
        return make(LearnerSetup(policy=self._policy, settings=self._settings, rng=self._rng))

    def _run(
        self,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray,
        *,
        sample: bool,
    ) -> dict[str, np.ndarray]:
        shape = len(memory), self.spec.actions.continuous_size
        noise = self._rng.standard_normal(shape, np.float32) * np.float32(sample)
        outputs = self._step(*self._tensors(observations, action_masks, memory), noise)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _tensors(
        self,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray,
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        if action_masks is None:
            action_masks = np.ones((len(memory), self.spec.actions.num_choices))
        floats = [x / np.float32(255) if x.dtype == np.uint8 else x for x in observations]
        floats = [x / sensor.divisor for x, sensor in zip(floats, self.spec.sensors, strict=True)]
        return tf.nest.map_structure(
            lambda x: tf.constant(np.asarray(x, np.float32)), (floats, action_masks, memory)
        )


def _step(
    policy: Policy,
    observations: list[tf.Tensor],
    action_masks: tf.Tensor,
    memory: tf.Tensor,
    noise: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """What a behavior lacks has a width of 0."""
    distribution, next_memory = policy(observations, action_masks, memory)
    outputs = {
        "logits": distribution.choice_logits,
        "probabilities": distribution.branches.softmax(distribution.choice_logits),
        "memory": next_memory,
    }
    if distribution.mean is None:
        return outputs | dict.fromkeys(("continuous", "mean", "std"), noise)
    return outputs | {
        "continuous": policy.to_environment(distribution.sample_continuous(noise)[0]),
        "mean": distribution.mean,
        "std": tf.exp(distribution.log_std),
    }
