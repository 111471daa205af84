"""Finds the sensors and actions with which ML-Agents trained a checkpoint, which lists neither."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import attrs

from kerasrl.checkpoints.checkpoint import SavedBehavior
from kerasrl.errors import ModelError
from kerasrl.inference.models import load_model
from kerasrl.mlagents.names import Arrays
from kerasrl.mlagents.runs import read_modules
from kerasrl.mlagents.variables import read_actor
from kerasrl.networks.attention import ENTITY_WIDTH
from kerasrl.networks.body import Body
from kerasrl.networks.encoders import ObservationEncoder
from kerasrl.networks.growth.matching import match_scene
from kerasrl.networks.growth.origins import SceneMatch
from kerasrl.settings import BehaviorSettings, NetworkSettings
from kerasrl.spaces.specs import ActionSpec, BehaviorSpec, SensorKind, SensorSpec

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
