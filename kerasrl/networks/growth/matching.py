"""Finds what each part of a scene was when its weights were trained."""

import math
from collections.abc import Hashable, Sequence

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorKind, SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.networks.encoders import custom_encoder_for
from kerasrl.networks.growth.labels import (
    MappingNeeded,
    SceneMatch,
    by_label,
    given_origins,
    in_place,
)
from kerasrl.networks.growth.sensors import index_of, match_readings, match_sensors
from kerasrl.networks.images import find_grid
from kerasrl.settings import NetworkSettings
from kerasrl.settings.behaviors import InitMapping, Origins, write_origins


def match_scene(
    new: BehaviorSpec,
    old: BehaviorSpec,
    mapping: InitMapping | None = None,
    network: NetworkSettings | None = None,
) -> SceneMatch:
    """Raises ConfigError where the user must say, with the setting to paste, or has said wrong."""
    mapping, network = mapping or InitMapping(), network or NetworkSettings()
    for name in mapping.readings:
        index_of(name, new.sensors, "readings")
    sensors = list(match_sensors(new.sensors, old.sensors, mapping.sensors))
    readings, losses = [], []
    for index, (sensor, origin) in enumerate(zip(new.sensors, sensors, strict=True)):
        given = mapping.readings.get(sensor.name)
        is_rigid = bool(custom_encoder_for(sensor, network) or find_grid(sensor, network))
        if origin is not None and (loss := _loss(sensor, old.sensors[origin], is_rigid, given)):
            losses.append(loss)
            sensors[index] = origin = None
        if origin is None:
            readings.append(in_place(sensor.shape[-1], 0))
        else:
            readings.append(match_readings(sensor, old.sensors[origin], given))

    pairs = zip(new.sensors, sensors, strict=True)
    sets = {
        sensor.name: origin
        for sensor, origin in pairs
        if sensor.kind is SensorKind.ENTITIES and not custom_encoder_for(sensor, network)
    }
    if any(origin is not None for origin in sets.values()):
        losses += [
            f"the entities of {name!r} share one attention with those that it knows"
            for name, origin in sets.items()
            if origin is None
        ]
    branches = _match_branches(new.actions, old.actions, mapping)
    return SceneMatch(
        old=old,
        new=new,
        sensors=tuple(sensors),
        readings=tuple(readings),
        continuous=_match_continuous(new.actions, old.actions, mapping),
        branches=branches,
        choices=_match_choices(new.actions, old.actions, branches, mapping),
        losses=tuple(losses),
    )


def _loss(new: SensorSpec, old: SensorSpec, is_rigid: bool, given: Sequence[str] | None) -> str:
    """Why the old sensor's weights are of no use, if they are not."""
    change = f"{new.name!r} went from {list(old.shape)} to {list(new.shape)}"
    if is_rigid and (new.shape != old.shape or given is not None):
        return f"{change}, and its encoder, which has a fixed shape, starts afresh"
    if new.kind is SensorKind.IMAGE and new.shape[:2] != old.shape[:2]:
        return f"{change}, and at another resolution its encoder starts afresh"
    is_recolored = {new.shape[-1], old.shape[-1]} == {
        1,
        3,
    } and "Stacking" not in new.name + old.name
    if new.kind is SensorKind.IMAGE and is_recolored and given is None:
        return f"{change}, and between gray and color its encoder starts afresh"
    return ""


def _match_continuous(new: ActionSpec, old: ActionSpec, mapping: InitMapping) -> Origins:
    sizes = new.continuous_size, old.continuous_size
    if mapping.continuous_actions is not None:
        return given_origins("continuous_actions", mapping.continuous_actions, *sizes)
    return _by_path(new, old, is_continuous=True) or in_place(*sizes)


def _match_branches(new: ActionSpec, old: ActionSpec, mapping: InitMapping) -> Origins:
    sizes = len(new.branches), len(old.branches)
    if mapping.branches is not None:
        return given_origins("branches", mapping.branches, *sizes)
    if named := _by_path(new, old, is_continuous=False):
        return named
    # Sizes may show that a branch came or went before the end, or only seem to.
    alike = _by_size(new.branches, old.branches)
    if alike != in_place(*sizes) and sum(x is not None for x in alike) == min(sizes):
        raise MappingNeeded(
            f"The discrete branches were {list(old.branches)} and are {list(new.branches)}, which "
            "does not tell which was which.",
            [f"branches: {write_origins(alike)}"],
        )
    return in_place(*sizes)


def _by_size(new: Sequence[int], old: Sequence[int]) -> Origins:
    """Pairs equal sizes, keeping their order."""
    origins: list[int | None] = []
    start = 0
    for size in new:
        origins.append(origin := old.index(size, start) if size in old[start:] else None)
        start = start if origin is None else origin + 1
    return tuple(origins)


def _match_choices(
    new: ActionSpec, old: ActionSpec, branches: Origins, mapping: InitMapping
) -> tuple[Origins, ...]:
    known = [str(index) for index, origin in enumerate(branches) if origin is not None]
    for key in mapping.choices.keys() - known:
        raise ConfigError(
            f"init_mapping.choices: {key!r} is not the number of a branch that was there before. "
            f"Use one of [{', '.join(known)}]."
        )

    def numbers(actions: ActionSpec, branch: int | None) -> range:
        if branch is None:
            return range(0)
        return range(actions.starts[branch], actions.starts[branch] + actions.branches[branch])

    choices = []
    for index, origin in enumerate(branches):
        now, then = numbers(new, index), numbers(old, origin)
        if (given := mapping.choices.get(str(index))) is not None:
            choices.append(given_origins(f"choices.{index}", given, len(now), len(then)))
        elif len(now) == len(then) or not old.native:
            choices.append(in_place(len(now), len(then)))
        else:
            choices.append(by_label(now, then))
    return tuple(choices)


def _by_path(new: ActionSpec, old: ActionSpec, *, is_continuous: bool) -> Origins:
    """By the keys of a Gymnasium action. Empty if those do not tell, or were only renamed."""

    def labels(actions: ActionSpec) -> list[Hashable]:
        parts = [part for part in actions.native if part.is_continuous == is_continuous]
        return [(part.path, index) for part in parts for index in range(math.prod(part.shape))]

    now, then = labels(new), labels(old)
    origins = by_label(now, then)
    is_renamed = len(now) == len(then) and all(x in (None, i) for i, x in enumerate(origins))
    return () if is_renamed or all(origin is None for origin in origins) else origins
