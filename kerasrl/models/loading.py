"""Finds the Keras networks behind a file."""

import json
import zipfile
from pathlib import Path

import keras

from kerasrl.backend import start_tensorflow
from kerasrl.checkpoints.finding import find_checkpoint
from kerasrl.errors import ConfigError, ModelError
from kerasrl.held_models import meant_path
from kerasrl.inference.models import read_origin
from kerasrl.models.networks import KerasNetworks
from kerasrl.models.policy_model import PolicyModel
from kerasrl.networks.policy import Policy
from kerasrl.networks.restoring import assign, policy_differences
from kerasrl.networks.variables import named_variables
from kerasrl.settings import behavior_from_dict

_MAX_CONFIG_BYTES = 2**24


def networks_behind(model: Path) -> KerasNetworks:
    """From the checkpoint that an ONNX file or a SavedModel's version was exported from."""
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
