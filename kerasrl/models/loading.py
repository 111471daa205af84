"""Finds the Keras networks behind a file."""

from pathlib import Path

import keras

from kerasrl.backend import start_tensorflow
from kerasrl.checkpoints.finding import find_checkpoint
from kerasrl.checkpoints.restoring import restore
from kerasrl.errors import ConfigError, ModelError
from kerasrl.held_models import meant_path
from kerasrl.inference.models import read_origin
from kerasrl.models.networks import KerasNetworks
from kerasrl.models.policy_model import PolicyModel
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import named_variables
from kerasrl.settings import behavior_from_dict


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
    own = {name: value for name, value in weights.items() if name.startswith("policy/")}
    restore(saved, named_variables(policy, "policy"), required_prefixes=["policy"], values=own)
    return KerasNetworks(policy, settings, weights)


def load_keras_file(path: Path) -> KerasNetworks:
    start_tensorflow()
    try:
        model = keras.saving.load_model(path, compile=False)
    except Exception as error:  # Keras raises errors of every class, and wraps ours at length.
        reason = str(error).rpartition("Exception encountered: ")[2]
        raise ModelError(f"{path} cannot be loaded: {reason}") from error
    if not isinstance(model, PolicyModel):
        raise ModelError(f"{path} holds no kerasrl policy. Save what keras_model() returns.")
    return KerasNetworks(model.policy)
