"""Translates a checkpoint of `mlagents-learn` 1.x into our variables, and finds its scene."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorKind, SensorSpec
from kerasrl.errors import ConfigError, ModelError
from kerasrl.export.runtimes import load_model
from kerasrl.networks.body import Body
from kerasrl.networks.encoders import ENTITY_WIDTH, ObservationEncoder
from kerasrl.networks.growth.labels import SceneMatch
from kerasrl.networks.growth.matching import match_scene
from kerasrl.settings import BehaviorSettings, NetworkSettings, behavior_from_dict
from kerasrl.store.checkpoint import SavedBehavior, with_branches_joined
from kerasrl.store.mlagents_runs import ACTOR, POCA_ADAM, Q_NETWORK, not_a_checkpoint, read_modules

_CRITIC, _VALUE_ADAM = "Optimizer:critic", "Optimizer:value_optimizer"
_MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq"}
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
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

Arrays = dict[str, np.ndarray]
Sensors = tuple[SensorSpec, ...]
Modules = Mapping[str, Any]
Translation = Callable[[Sequence[Arrays]], Arrays]
"""Translates the state dicts of the networks that one optimizer trains."""


def read_torch_variables(saved: SavedBehavior) -> Arrays:
    """Translates all that the file holds, for the scene of `saved.spec`.

    A part other than the actor is left out if it is absent or malformed, and so starts afresh.

    Raises:
        ConfigError: The actor is malformed, or the run had diverged.
    """
    modules, settings = read_modules(saved.path), behavior_from_dict(saved.settings)
    body = Body(saved.spec.sensors, settings.network_settings, seed=0)
    values = _policy(_read_actor(saved.path, modules, body))
    for read_part in _other_parts(saved, modules, settings, body):
        with contextlib.suppress(*_MALFORMED):
            values |= read_part()
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise ConfigError(
                f"{saved.path}: {name} holds NaN or infinity, so that run had diverged. "
                "Start from one of its earlier .pt files."
            )
    return with_branches_joined(values)


def _read_actor(checkpoint: Path, modules: Modules, body: Body) -> Arrays:
    """Translates the actor, with a layer for each branch and with a shared critic's heads."""
    try:
        return _translate(modules[ACTOR], body)
    except (KeyError, ValueError) as error:
        raise not_a_checkpoint(checkpoint, f"a layer in it is incomplete ({error})") from None


def _other_parts(
    saved: SavedBehavior, modules: Modules, settings: BehaviorSettings, body: Body
) -> Iterator[Callable[[], Arrays]]:
    """Yields a reader for each critic, optimizer and reward model that the file may hold."""

    def actor(states: Sequence[Arrays]) -> Arrays:
        return _policy(_translate(states[0], body))

    def twins(states: Sequence[Arrays]) -> Arrays:
        q1, q2 = (_translate(_inside(f"{x}_network.", states[0]), body) for x in ("q1", "q2"))
        return _prefixed("q1/", q1) | _prefixed("q2/", q2)

    def actor_and_critic(states: Sequence[Arrays]) -> Arrays:
        return actor(states) | critic(states[-1])

    def critic(state: Arrays) -> Arrays:
        if POCA_ADAM in modules:
            return _prefixed("team_critic/", _team_critic(state, body))
        return _prefixed("critic/", _translate(state, body))

    if Q_NETWORK in modules:
        critics = [modules[Q_NETWORK], modules.get("Optimizer:value_network", {})]
        yield lambda: twins(critics)
        # Their target follows a V network, which we do without.
        yield lambda: _prefixed("target_", twins(critics))
        yield lambda: _adam("q_optimizer", modules[_VALUE_ADAM], critics, twins)
        yield lambda: _adam(
            "actor_optimizer", modules["Optimizer:policy_optimizer"], [modules[ACTOR]], actor
        )
        yield lambda: _temperatures(saved)
    else:
        was_shared = any(key.startswith("value_heads.") for key in modules[ACTOR])
        networks = [modules[ACTOR]] + ([] if was_shared else [modules.get(_CRITIC, {})])
        # A head is of use only on the body that it was trained on.
        if was_shared or not settings.hyperparameters.shared_critic:
            yield lambda: critic(networks[-1])
        optimizer = modules.get(POCA_ADAM, modules.get(_VALUE_ADAM))
        yield lambda: _adam("optimizer", optimizer, networks, actor_and_critic)

    def signal_model(name: str) -> Arrays:
        network = attrs.evolve(settings.reward_signals[name].network_settings, memory=None)
        own_body = Body(saved.spec.sensors, network, seed=0)
        return _prefixed(f"rewards/{name}/", _reward_model(name, modules, own_body))

    for name in settings.reward_signals.keys() & {"curiosity", "gail", "rnd"}:
        yield functools.partial(signal_model, name)


def _policy(actor: Arrays) -> Arrays:
    return {f"policy/{name}": x for name, x in actor.items() if not name.startswith("heads/")}


def _temperatures(saved: SavedBehavior) -> Arrays:
    """Returns SAC's entropy coefficients, which ML-Agents charts but does not save."""
    actions, (continuous, discrete) = saved.spec.actions, saved.counters["temperatures"]
    charted = [continuous if actions.continuous_size else 1.0, *[discrete] * len(actions.branches)]
    return {"log_temperatures": np.log(charted)} if min(charted) > 0 else {}


def _adam(name: str, optimizer: Any, networks: Sequence[Arrays], translated: Translation) -> Arrays:
    """Translates Adam's state, which PyTorch files by each parameter's position.

    The moments are named as the weights are, so that the same translation lays them out.

    Raises:
        ValueError, or another of `_MALFORMED`: It does not train these networks, in this order.
    """
    parameters = [(i, key) for i, state in enumerate(networks) for key in state if _is_trained(key)]
    positions = [x for group in optimizer["param_groups"] for x in group["params"]]
    steps = max((int(slots["step"]) for slots in optimizer["state"].values()), default=0)
    values = {f"{name}/steps": np.array(steps)}
    for ours, theirs in _MOMENTS.items():
        states: list[Arrays] = [{} for _ in networks]
        for position, (index, key) in zip(positions, parameters, strict=True):
            slots, shape = optimizer["state"].get(position), networks[index][key].shape
            # An LSTM's two biases get the same gradient, which is also that of our one, their sum.
            is_blank = slots is None or key.endswith(".bias_hh_l0")
            states[index][key] = moment = np.zeros(shape, np.float32) if is_blank else slots[theirs]
            if moment.shape != shape or not np.isfinite(moment).all():
                raise ValueError(key)
        values |= {f"{name}/{key}/{ours}": x for key, x in translated(states).items()}
    return values


def _is_trained(key: str) -> bool:
    """Tells a parameter from a normalizer's statistic or an encoder's second listing."""
    return ".normalizer." not in key and "network_body.processors." not in key


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}


def _translate(state: Mapping[str, np.ndarray], body: Body) -> Arrays:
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


def _team_critic(state: Arrays, body: Body) -> Arrays:
    """Translates MA-POCA's critic. Its sensors, memory and heads are named as an actor's are."""
    hidden = {
        found[0]: f"dense_{int(found[1]) // 2}"
        for key in state
        if (found := re.match(r"network_body\.linear_encoder\.seq_layers\.(\d{1,4})", key))
    }
    common = _translate(state, body).items()
    return (
        {name.removeprefix("body/"): x for name, x in common if "/" in name}
        | _dense_layers(state, _TEAM_CRITIC_LAYERS | hidden)
        | {"largest_group": state["network_body._current_max_agents"]}
    )


def _reward_model(signal: str, saved: Mapping[str, Arrays], body: Body) -> Arrays:
    """Translates a signal's model and preprocessor. Raises KeyError if `saved` has none."""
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
    translated = _translate(as_actor, body).items()
    return {re.sub("^body/", f"model/{ours}/", name): value for name, value in translated}


def _dense_layers(state: Arrays, names: Mapping[str, str]) -> Arrays:
    layers: Arrays = {}
    for theirs, ours in names.items():
        if layer := _inside(f"{theirs}.", state):
            layers |= _dense(ours, layer)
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
    """Translates the layer after a feature map, which PyTorch flattens channels first."""
    units, inputs = parameters["weight"].shape
    if shape is None or math.prod(shape) != inputs:
        return _dense(prefix, parameters)  # It does not fit, and the caller will say so.
    height, width, channels = shape
    weight = parameters["weight"].reshape(units, channels, height, width).transpose(0, 2, 3, 1)
    return _dense(prefix, parameters | {"weight": weight.reshape(units, inputs)})


def _entity_embedding(prefix: str, parameters: Arrays, body: Body) -> Arrays:
    """Splits their one matrix, which reads the context, if any, and then the entity."""
    entities = body.encoder.entities
    if entities is None or entities.context is None:
        return _dense(f"{prefix}/own", parameters)
    context, own = np.hsplit(parameters["weight"], [ENTITY_WIDTH])
    return _dense(f"{prefix}/own", parameters | {"weight": own}) | {
        f"{prefix}/context/kernel": context.T
    }


def _normalizer(prefix: str, parameters: Arrays) -> Arrays:
    """Translates a normalizer. Theirs keeps a sum of squares S, from 1, and divides by √(S / n)."""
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


def find_trained_scene(
    saved: SavedBehavior, today: BehaviorSpec, settings: BehaviorSettings, *, may_differ: bool
) -> BehaviorSpec:
    """Returns the scene of a .pt file. Its sensors are today's, unless others are found to fit.

    Args:
        may_differ: Other sensors are looked for. They have no names.
    """
    network = attrs.evolve(settings.network_settings, encoders={})
    actor = _read_actor(saved.path, read_modules(saved.path), Body(today.sensors, network, seed=0))
    actions = _trained_actions(actor)
    for sensors in _candidates(saved.path, actor, today) if may_differ else ():
        if _would_give(actor, sensors):
            nameless = BehaviorSpec(tuple(SensorSpec("", x.shape) for x in sensors), actions)
            return _with_goals(match_scene(today, nameless, settings.init_mapping), actor, network)
    return attrs.evolve(today, actions=actions)


def _candidates(checkpoint: Path, actor: Arrays, today: BehaviorSpec) -> Iterator[Sensors]:
    """Yields sensors that the run may have had, first those of the models exported beside it."""
    folder = checkpoint.absolute().parent
    models = checkpoint.with_suffix(".onnx"), folder.with_name(f"{folder.name}.onnx")
    for model in dict.fromkeys([*filter(Path.is_file, models), *sorted(folder.glob("*.onnx"))]):
        with contextlib.suppress(ModelError):
            yield load_model(model).spec.sensors
    yield today.sensors
    if not any(name.startswith("body/encoder/") for name in actor):  # It had only vectors.
        sizes = _normalized_sizes(actor) or {0: _first_inputs(actor)}
        yield tuple(SensorSpec("", (sizes.get(index, 0),)) for index in range(max(sizes) + 1))


def _would_give(actor: Arrays, sensors: Sensors) -> bool:
    vectors = {i: x.shape[0] for i, x in enumerate(sensors) if x.kind is SensorKind.VECTOR}
    sizes = _normalized_sizes(actor)
    if sizes and sizes != {index: size for index, size in vectors.items() if size}:
        return False
    width = sum(vectors.values())
    for index, sensor in enumerate(sensors):
        if sensor.kind is SensorKind.IMAGE:
            width += len(actor.get(f"body/encoder/sensor_{index}/dense/bias", ()))
        part = "entities/" * (sensor.kind is SensorKind.ENTITIES) + f"sensor_{index}/"
        if index not in vectors and not any(x.startswith(f"body/encoder/{part}") for x in actor):
            return False
    width += ENTITY_WIDTH * any(sensor.kind is SensorKind.ENTITIES for sensor in sensors)
    return width == _first_inputs(actor)


def _normalized_sizes(actor: Arrays) -> dict[int, int]:
    prefix, suffix = "preprocessor/normalizer_", "/mean"
    return {
        int(name.removeprefix(prefix).removesuffix(suffix)): value.size
        for name, value in actor.items()
        if name.startswith(prefix) and name.endswith(suffix)
    }


def _first_inputs(actor: Arrays) -> int:
    if "body/dense_0/kernel" in actor:
        return len(actor["body/dense_0/kernel"])
    units = len(actor.get("body/hyper/bias", ()))
    return len(actor.get("body/hyper/generator/bias", ())) // max(units, 1)


def _trained_actions(actor: Arrays) -> ActionSpec:
    names = (f"head/branch_{index}/bias" for index in itertools.count())
    branches = tuple(len(actor[name]) for name in itertools.takewhile(actor.__contains__, names))
    return ActionSpec(len(actor.get("head/mean/bias", ())), branches)


def _with_goals(match: SceneMatch, actor: Arrays, network: NetworkSettings) -> BehaviorSpec:
    """Marks the old scene's goals: today's, and removed sensors if those are too few."""
    today = {origin: x.is_goal for origin, x in zip(match.sensors, match.new.sensors, strict=True)}
    width = len(actor.get("body/hyper/dense_0/kernel", ()))
    if not width and network.goal_conditioning_type == "hyper":
        return match.old
    old = match.old.sensors
    removed = [index for index in range(len(old)) if index not in today]
    for goals in ([], *([index] for index in removed), removed):
        marked = tuple(attrs.evolve(x, is_goal=today.get(i, i in goals)) for i, x in enumerate(old))
        if not width or ObservationEncoder(marked, network, seed=0).goal_width == width:
            break
    return attrs.evolve(match.old, sensors=marked)
