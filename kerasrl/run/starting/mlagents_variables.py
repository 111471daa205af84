"""Reads a checkpoint of `mlagents-learn` 1.x as our variables, and finds the scene it trained on."""

import contextlib
import functools
import itertools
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
from kerasrl.run.starting.mlagents_names import (
    Arrays,
    q_networks,
    reward_model,
    team_critic,
    translate,
)
from kerasrl.settings import BehaviorSettings, NetworkSettings, behavior_from_dict
from kerasrl.store.checkpoint import SavedBehavior, with_branches_joined
from kerasrl.store.mlagents_runs import ACTOR, POCA_ADAM, Q_NETWORK, not_a_checkpoint, read_modules

_CRITIC, _VALUE_ADAM = "Optimizer:critic", "Optimizer:value_optimizer"
_MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq"}
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)

Modules = Mapping[str, Any]
Translation = Callable[[Sequence[Arrays]], Arrays]
"""From the state dicts of the networks that one optimizer trains, to our variables' names."""


def read_torch_variables(saved: SavedBehavior) -> Arrays:
    """Translates all that the file holds, for the scene of `saved.spec`.

    A part other than the actor is left out if it is absent or malformed, and so starts afresh.

    Raises:
        ConfigError: The actor is malformed, or the run had diverged.
    """
    modules, settings = read_modules(saved.path), behavior_from_dict(saved.settings)
    body = Body(saved.spec.sensors, settings.network_settings, seed=0)
    values = _policy(read_actor(saved.path, modules, body))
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


def read_actor(checkpoint: Path, modules: Modules, body: Body) -> Arrays:
    """Translates the actor, with a layer for each branch and with a shared critic's heads."""
    try:
        return translate(modules[ACTOR], body)
    except (KeyError, ValueError) as error:
        raise not_a_checkpoint(checkpoint, f"a layer in it is incomplete ({error})") from None


def _other_parts(
    saved: SavedBehavior, modules: Modules, settings: BehaviorSettings, body: Body
) -> Iterator[Callable[[], Arrays]]:
    """Yields a reader for each critic, optimizer and reward model that the file may hold."""

    def actor(states: Sequence[Arrays]) -> Arrays:
        return _policy(translate(states[0], body))

    def twins(states: Sequence[Arrays]) -> Arrays:
        return q_networks(states[0], body)

    def actor_and_critic(states: Sequence[Arrays]) -> Arrays:
        return actor(states) | critic(states[-1])

    def critic(state: Arrays) -> Arrays:
        if POCA_ADAM in modules:
            return _prefixed("team_critic/", team_critic(state, body))
        return _prefixed("critic/", translate(state, body))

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
        return _prefixed(f"rewards/{name}/", reward_model(name, modules, own_body))

    for name in settings.reward_signals.keys() & {"curiosity", "gail", "rnd"}:
        yield functools.partial(signal_model, name)


def _policy(actor: Arrays) -> Arrays:
    return {f"policy/{name}": x for name, x in actor.items() if not name.startswith("heads/")}


def _temperatures(saved: SavedBehavior) -> Arrays:
    """ML-Agents does not save SAC's entropy coefficients, but it charts them."""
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
    """A state dict also has the normalizers' statistics, and every encoder a second time."""
    return ".normalizer." not in key and "network_body.processors." not in key


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}


Sensors = tuple[SensorSpec, ...]


def find_trained_scene(
    saved: SavedBehavior, today: BehaviorSpec, settings: BehaviorSettings, *, may_differ: bool
) -> BehaviorSpec:
    """Returns the scene of a .pt file. Its sensors are today's, unless others are found to fit.

    Args:
        may_differ: Other sensors are looked for. They have no names.
    """
    network = attrs.evolve(settings.network_settings, encoders={})
    actor = read_actor(saved.path, read_modules(saved.path), Body(today.sensors, network, seed=0))
    actions = _trained_actions(actor)
    for sensors in _candidates(saved.path, actor, today) if may_differ else ():
        if _would_give(actor, sensors):
            nameless = BehaviorSpec(tuple(SensorSpec("", x.shape) for x in sensors), actions)
            return _with_goals(match_scene(today, nameless, settings.init_mapping), actor, network)
    return attrs.evolve(today, actions=actions)


def _candidates(checkpoint: Path, actor: Arrays, today: BehaviorSpec) -> Iterator[Sensors]:
    """The likeliest first. Only the models that were exported beside it have every shape."""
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
    """A model does not mark its goals. They are today's, and removed ones if those are too few."""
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
