"""Translates the state dict of an ML-Agents network into our names and layouts."""

import math
import re
from collections.abc import Mapping

import numpy as np

from kerasrl.networks.body import Body
from kerasrl.networks.encoders import ENTITY_WIDTH

Arrays = dict[str, np.ndarray]

_SENSOR = r"network_body\.observation_encoder\.processors\.(\d{1,4})\."
_HIDDEN = r"network_body\._body_endoder\."  # Their spelling.
_ATTENTION = {"q": "query", "k": "key", "v": "value", "out": "mix"}
_GENERATOR = {"0": "dense_0", "2": "dense_1", "5": "generator"}
_TEAM_CRITIC_LAYERS = {
    "network_body.obs_encoder.self_ent_encoder.seq_layers.0": "observation",
    "network_body.obs_action_encoder.self_ent_encoder.seq_layers.0": "observation_action",
    "network_body.self_attn.fc_q": "attention/query",
    "network_body.self_attn.fc_k": "attention/key",
    "network_body.self_attn.fc_v": "attention/value",
    "network_body.self_attn.fc_out": "attention/mix",
}
_CURIOSITY_LAYERS = {
    "inverse_model_action_encoding.0.seq_layers.0": "model/inverse_0",
    "forward_model_next_state_prediction.0.seq_layers.0": "model/forward_0",
    "forward_model_next_state_prediction.1": "model/forward_1",
}
_GAIL_LAYERS = {"_z_mu_layer": "model/code", "_estimator.0": "model/verdict"}
_GAIL_VARIABLES = {"_z_sigma": "model/code_std", "_beta": "model/beta"}


def translate(state: Mapping[str, np.ndarray], body: Body) -> Arrays:
    """Returns the arrays under names such as "body/dense_0/kernel". Unknown parts keep theirs.

    `body` tells the shape of each image's last feature map, which a state dict does not.

    Raises:
        KeyError, ValueError: The arrays do not form the layers that their names stand for.
    """
    modules: dict[str, Arrays] = {}
    for key, array in state.items():
        module, _, parameter = key.rpartition(".")
        # At the top lie constants for Unity, and `processors` repeats the observation encoder's.
        if module and not module.startswith("network_body.processors."):
            modules.setdefault(module, {})[parameter] = array
    translated: Arrays = {}
    for module, parameters in modules.items():
        if sensor := re.match(_SENSOR, module):
            translated |= _sensor(int(sensor[1]), module[sensor.end() :], parameters, body)
        else:
            translated |= _module(module, parameters)
    return translated


def team_critic(state: Arrays, body: Body) -> Arrays:
    """Translates MA-POCA's critic. Its sensors, memory and heads are named as an actor's are."""
    hidden = {
        found[0]: f"dense_{int(found[1]) // 2}"
        for key in state
        if (found := re.match(r"network_body\.linear_encoder\.seq_layers\.(\d{1,4})", key))
    }
    common = translate(state, body).items()
    return (
        {name.removeprefix("body/"): x for name, x in common if "/" in name}
        | _dense_layers(state, _TEAM_CRITIC_LAYERS | hidden)
        | {"largest_group": state["network_body._current_max_agents"]}
    )


def q_networks(state: Arrays, body: Body) -> Arrays:
    """Translates SAC's twins, under "q1/" and "q2/"."""
    return {
        f"{twin}/{name}": value
        for twin in ("q1", "q2")
        for name, value in translate(_inside(f"{twin}_network.", state), body).items()
    }


def reward_model(signal: str, saved: Mapping[str, Arrays], body: Body) -> Arrays:
    """Translates a signal's model and preprocessor, from a whole checkpoint.

    Raises:
        KeyError: The checkpoint has no such model.
    """
    if signal == "rnd":
        predictor = _encoder(saved["Module:RND-pred"], "_encoder.", "predictor", body)
        return predictor | _encoder(saved["Module:RND-target"], "_encoder.", "target", body)
    if signal == "gail":
        state = saved["Module:GAIL"]
        return (
            _encoder(state, "encoder.", "body", body)
            | _dense_layers(state, _GAIL_LAYERS)
            | {ours: state[key] for key, ours in _GAIL_VARIABLES.items() if key in state}
        )
    if signal != "curiosity":
        raise KeyError(signal)
    state = saved["Module:Curiosity"]
    # One layer of ours guesses both kinds of action.
    kinds = [_inside(f"{kind}_action_prediction.", state) for kind in ("continuous", "discrete")]
    return (
        _encoder(state, "_state_encoder.", "features", body)
        | _dense_layers(state, _CURIOSITY_LAYERS)
        | {
            "model/inverse_1/kernel": np.concatenate([x["weight"] for x in kinds if x]).T,
            "model/inverse_1/bias": np.concatenate([x["bias"] for x in kinds if x]),
            "model/has_learned": np.ones(()),
        }
    )


def _encoder(state: Arrays, theirs: str, ours: str, body: Body) -> Arrays:
    as_actor = {f"network_body.{key}": x for key, x in _inside(theirs, state).items()}
    translated = translate(as_actor, body).items()
    return {re.sub("^body/", f"model/{ours}/", name): value for name, value in translated}


def _dense_layers(state: Arrays, names: Mapping[str, str]) -> Arrays:
    layers: dict[str, np.ndarray] = {}
    for theirs, ours in names.items():
        if layer := _inside(f"{theirs}.", state):
            layers |= {f"{ours}/kernel": layer["weight"].T, f"{ours}/bias": layer["bias"]}
    return layers


def _inside(prefix: str, state: Arrays) -> Arrays:
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


def _module(module: str, parameters: Arrays) -> Arrays:
    if found := re.fullmatch(_HIDDEN + r"(?:seq_)?layers\.(\d{1,4})", module):
        if "weight" not in parameters:
            return {"body/hyper/bias": parameters["bias"]}
        # Every other layer of theirs is an activation.
        return _dense(f"body/dense_{int(found[1]) // 2}", parameters)
    if found := re.fullmatch(_HIDDEN + r"layers\.\d+\.hypernet\.([025])", module):
        return _dense(f"body/hyper/{_GENERATOR[found[1]]}", parameters)
    if found := re.fullmatch(r"network_body\.observation_encoder\.rsa\.fc_(q|k|v|out)", module):
        return _dense(f"body/encoder/entities/attention/{_ATTENTION[found[1]]}", parameters)
    if found := re.fullmatch(r"action_model\._discrete_distribution\.branches\.(\d+)", module):
        return _dense(f"head/branch_{found[1]}", parameters)
    if found := re.fullmatch(r"value_heads\.value_heads\.(.+)", module):
        return _dense(f"heads/{found[1]}", parameters)
    match module:
        case "network_body.observation_encoder.x_self_encoder.seq_layers.0":
            return _dense("body/encoder/entities/context", parameters)
        case "network_body.lstm.lstm":
            return {
                "body/memory/kernel": parameters["weight_ih_l0"].T,
                "body/memory/recurrent_kernel": parameters["weight_hh_l0"].T,
                "body/memory/bias": parameters["bias_ih_l0"].ravel()
                + parameters["bias_hh_l0"].ravel(),
            }
        case "action_model._continuous_distribution":
            return {"head/log_std": parameters["log_sigma"].ravel()}
        case "action_model._continuous_distribution.mu":
            return _dense("head/mean", parameters)
        case "action_model._continuous_distribution.log_sigma":
            return _dense("head/log_std", parameters)
    return {f"{module}.{name}": array for name, array in parameters.items()}


def _sensor(index: int, part: str, parameters: Arrays, body: Body) -> Arrays:
    prefix = f"body/encoder/sensor_{index}"
    if part == "normalizer":
        return _normalizer(f"preprocessor/normalizer_{index}", parameters)
    if part == "self_ent_encoder.seq_layers.0":
        return _entity_embedding(f"body/encoder/entities/sensor_{index}", parameters, body)
    if part in ("dense", "dense.0"):
        shape = getattr(body.encoder.sensor_encoders.get(index), "feature_shape", None)
        return _image_dense(f"{prefix}/dense", parameters, shape)
    if found := re.fullmatch(r"conv_layers\.(\d{1,4})", part):
        return _convolution(f"{prefix}/conv_{int(found[1]) // 2}", parameters)
    if found := re.fullmatch(r"sequential\.(\d{1,4})(?:\.layers\.([13]))?", part):
        # Each stage of the resnet is a convolution, a pooling and two blocks of two convolutions.
        stage, position = divmod(int(found[1]), 4)
        within = 2 * position - 3 + int(found[2]) // 2 if found[2] else 0
        return _convolution(f"{prefix}/conv_{5 * stage + within}", parameters)
    return {f"{prefix}/{part}.{name}": array for name, array in parameters.items()}


def _dense(prefix: str, parameters: Arrays) -> Arrays:
    return {f"{prefix}/kernel": parameters["weight"].T, f"{prefix}/bias": parameters["bias"]}


def _convolution(prefix: str, parameters: Arrays) -> Arrays:
    kernel = parameters["weight"].transpose(2, 3, 1, 0)
    return {f"{prefix}/kernel": kernel, f"{prefix}/bias": parameters["bias"]}


def _image_dense(prefix: str, parameters: Arrays, shape: tuple[int, ...] | None) -> Arrays:
    """PyTorch flattens a feature map channels first, and we flatten it channels last."""
    units, inputs = parameters["weight"].shape
    if shape is None or math.prod(shape) != inputs:
        return _dense(prefix, parameters)  # It does not fit, and the caller will say so.
    height, width, channels = shape
    weight = parameters["weight"].reshape(units, channels, height, width).transpose(0, 2, 3, 1)
    return _dense(prefix, parameters | {"weight": weight.reshape(units, inputs)})


def _entity_embedding(prefix: str, parameters: Arrays, body: Body) -> Arrays:
    """Their one matrix reads the context, if there is one, and then the entity."""
    entities = body.encoder.entities
    if entities is None or entities.context is None:
        return _dense(f"{prefix}/own", parameters)
    context, own = np.hsplit(parameters["weight"], [ENTITY_WIDTH])
    return _dense(f"{prefix}/own", parameters | {"weight": own}) | {
        f"{prefix}/context/kernel": context.T
    }


def _normalizer(prefix: str, parameters: Arrays) -> Arrays:
    """They keep a sum of squares S that starts at 1, and divide by √(S / n)."""
    if not parameters["running_mean"].size:
        return {}
    count = parameters["normalization_steps"].reshape(())
    squares = parameters["running_variance"].astype(np.float64)
    return {
        f"{prefix}/count": count,
        f"{prefix}/mean": parameters["running_mean"],
        f"{prefix}/variance": np.maximum(squares - 1, 0) / np.maximum(count, 1),
        f"{prefix}/missed": np.zeros(squares.shape, np.int64),
    }
