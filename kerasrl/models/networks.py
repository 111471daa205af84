"""Loads a behavior's Keras networks from a checkpoint or a .keras file, and runs them."""

import functools
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl.envs.protocol import Actions
from kerasrl.errors import ConfigError, ModelError
from kerasrl.export.contract import Arrays
from kerasrl.export.runtimes import read_origin
from kerasrl.export.trained_policy import Distribution
from kerasrl.learners.protocol import LearnerSetup, ValueFunction
from kerasrl.models.policy_model import PolicyModel
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import assign, named_variables, policy_differences, state_variables
from kerasrl.settings import BehaviorSettings, behavior_from_dict
from kerasrl.store.finding import find_checkpoint
from kerasrl.system.backend import start_tensorflow
from kerasrl.system.files import meant_path

Weights = Mapping[str, np.ndarray | tf.Variable]
"""By their names in a checkpoint."""

_MAX_CONFIG_BYTES = 2**24


class KerasNetworks:
    """Acts as an exported model does, and also gives distributions and values.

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
        self, observations: Arrays, masks: np.ndarray | None, memory: np.ndarray, *, sample: bool
    ) -> tuple[Actions, np.ndarray]:
        outputs = self._run(observations, masks, memory, sample=sample)
        logits = outputs["logits"]
        if sample:  # The Gumbel-max trick.
            logits = logits + self._rng.gumbel(size=logits.shape)
        choices = [logits[:, branch].argmax(axis=1) for branch in self.spec.actions.branch_slices]
        discrete = np.array(choices, np.int64).reshape(len(choices), len(memory)).T
        return Actions(outputs["continuous"], discrete), outputs["memory"]

    def distribution(
        self, observations: Arrays, masks: np.ndarray | None, memory: np.ndarray
    ) -> Distribution:
        outputs = self._run(observations, masks, memory, sample=False)
        mean, std = outputs["mean"], outputs["std"]
        if not self._policy.squashed:
            scale, offset = self.spec.actions.scaling(self._policy.action_limit)
            mean, std = mean * scale + offset, std * scale
        return Distribution(outputs["probabilities"], mean, std)

    def values(
        self, observations: Arrays, masks: np.ndarray | None, memory: np.ndarray
    ) -> np.ndarray:
        critic = self._critic
        for name, variable in state_variables(critic.state).items():
            try:  # A checkpoint may hold one critic where today's settings build several.
                variable.assign(np.broadcast_to(self._weights[name], variable.shape))
            except (KeyError, ValueError):
                raise ModelError(
                    "This checkpoint has no critic that fits, and so no values. If the behavior "
                    "was frozen, load the run in which it was trained. If an earlier version of "
                    "its learner saved it, --resume trains a critic."
                ) from None
        floats, allowed, state = self._tensors(observations, masks, memory)
        return np.asarray(critic(self._policy.preprocessor(floats), allowed, state))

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
        self, observations: Arrays, masks: np.ndarray | None, memory: np.ndarray, *, sample: bool
    ) -> dict[str, np.ndarray]:
        shape = len(memory), self.spec.actions.continuous_size
        noise = self._rng.standard_normal(shape, np.float32) * np.float32(sample)
        outputs = self._step(*self._tensors(observations, masks, memory), noise)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _tensors(
        self, observations: Arrays, masks: np.ndarray | None, memory: np.ndarray
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        if masks is None:
            masks = np.ones((len(memory), self.spec.actions.num_choices))
        floats = [x / np.float32(255) if x.dtype == np.uint8 else x for x in observations]
        floats = [x / sensor.divisor for x, sensor in zip(floats, self.spec.sensors, strict=True)]
        return tf.nest.map_structure(
            lambda x: tf.constant(np.asarray(x, np.float32)), (floats, masks, memory)
        )


def _step(
    policy: Policy,
    observations: list[tf.Tensor],
    masks: tf.Tensor,
    memory: tf.Tensor,
    noise: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """Returns one step's outputs by name. What a behavior lacks has a width of 0."""
    distribution, next_memory = policy(observations, masks, memory)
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


def networks_behind(model: Path) -> KerasNetworks:
    """Loads the checkpoint that an ONNX file or a SavedModel's version was exported from."""
    origin = read_origin(model)
    if origin is None:
        raise ModelError(f"kerasrl did not export {model}, so it can only act.")
    behavior, step = origin
    # <Behavior>/saved_model/<version>, or a file whose name tells its checkpoint.
    place = model.parent.parent if model.is_dir() else meant_path(model)
    try:
        saved = find_checkpoint(place, behavior, step=step)
    except ConfigError as error:
        raise ModelError(
            f"{model} can only act, since the checkpoint of its step {step} is not beside it. "
            "Load a model where it lies in its run's folder, under the name that it has there."
        ) from error

    start_tensorflow()
    settings, weights = behavior_from_dict(saved.settings), saved.read_variables()
    policy = Policy(saved.spec, settings.network_settings, head=settings.algorithm.head, seed=0)
    weights = settings.algorithm.state.upgraded(weights, saved.learner_version, saved.path)
    variables = named_variables(policy, "policy")
    if differences := policy_differences(weights, variables):
        raise ModelError(
            f"The policy in {saved.path} is not the one that its settings build now:\n"
            f"{differences}\nIf it has an encoder of your own, use the code that trained it."
        )
    assign(weights, variables)
    return KerasNetworks(policy, settings, weights)


def load_keras_file(path: Path) -> KerasNetworks:
    _require_policy(path)
    start_tensorflow()
    try:
        model = keras.saving.load_model(path, compile=False)
    except Exception as error:  # Keras raises errors of every class, and wraps ours at length.
        reason = str(error).rpartition("Exception encountered: ")[2]
        raise ModelError(f"{path} cannot be loaded: {reason}") from error
    return KerasNetworks(model.policy)


def _require_policy(path: Path) -> None:
    """Refuses any other model before Keras builds whatever layers its file lists."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("config.json") as file:
            config = json.loads(file.read(_MAX_CONFIG_BYTES))
        kind = config["module"], config["class_name"], config["registered_name"]
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} cannot be loaded: it is no whole .keras file.") from error
    if kind != (PolicyModel.__module__, "PolicyModel", "kerasrl>PolicyModel"):
        raise ModelError(f"{path} holds no kerasrl policy. Save what keras_model() returns.")
