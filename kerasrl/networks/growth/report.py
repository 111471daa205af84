"""Tells the user how a changed scene was matched with the old one, and what was lost."""

import logging
from collections.abc import Sequence

from kerasrl.data.specs import SensorKind
from kerasrl.networks.growth.labels import SceneMatch, as_key, as_setting
from kerasrl.networks.growth.matching import has_name, old_name, sensor_entries
from kerasrl.settings.behaviors import Origins, write_origins

logger = logging.getLogger(__name__)

_LAST_AXIS = {
    SensorKind.VECTOR: "readings",
    SensorKind.ENTITIES: "features",
    SensorKind.IMAGE: "channels",
}


def report_match(
    behavior: str, match: SceneMatch, other_losses: Sequence[str] = (), *, is_stated: bool = False
) -> None:
    """Logs the match and, unless the user has stated one, the setting that would correct it.

    Args:
        other_losses: Further reasons why the agent cannot play as it did.
    """
    losses, removed = [*match.losses, *other_losses], _removed(match)
    if is_another_scene(match):
        logger.info(
            "The scene of '%s' has changed. Its weights were matched like this:\n%s",
            behavior,
            "\n".join(f"  {line}" for line in _lines(match)),
        )
    if match.has_changed and not is_stated and (entries := _entries(match)):
        logger.info(
            "If that is not what changed, stop, add this to its settings, and correct it:\n%s",
            as_setting(entries),
        )
    if losses:
        logger.warning(
            "THE OLD SKILL OF '%s' COULD NOT BE KEPT: %s. Expect its reward to fall, and to be "
            "learned again.",
            behavior,
            "; ".join(losses),
        )
    elif removed:
        logger.warning(
            "'%s' has lost %s. If it relied on that, ITS OLD SKILL IS NOT KEPT, and its reward "
            "falls until it has learned to do without.",
            behavior,
            ", ".join(removed),
        )


def is_another_scene(match: SceneMatch) -> bool:
    """Tells whether weights have moved, or were given to a sensor of another name."""
    pairs = zip(match.new.sensors, match.sensors, strict=True)
    olds = [(new, match.old.sensors[origin]) for new, origin in pairs if origin is not None]
    return match.has_changed or any(has_name(old) and old.name != new.name for new, old in olds)


def _lines(match: SceneMatch) -> list[str]:
    old, new, lines = match.old, match.new, []
    for sensor, origin, readings in zip(new.sensors, match.sensors, match.readings, strict=True):
        fate = "new"
        if origin is not None:
            was = old.sensors[origin]
            fate = _fate(readings, was.shape[-1], _LAST_AXIS[sensor.kind])
            if was.name != sensor.name:
                fate = f"was sensor {old_name(old.sensors, origin)} {list(was.shape)}; {fate}"
        lines.append(f"sensor {sensor.name} {list(sensor.shape)}: {fate}")
    if match.continuous:
        fate = _fate(match.continuous, old.actions.continuous_size, "actions")
        lines.append(f"continuous actions: {fate}")
    for index, (origin, choices) in enumerate(zip(match.branches, match.choices, strict=True)):
        fate = "new, and mostly takes its first choice"
        if origin is not None:
            fate = _fate(choices, old.actions.branches[origin], "choices")
            fate = fate if origin == index else f"was branch {origin}; {fate}"
        lines.append(f"branch {index}: {fate}")
    return lines + [f"removed: {part}" for part in _removed(match)]


def _fate(origins: Origins, old_size: int, noun: str) -> str:
    if origins == tuple(range(old_size)):
        return "kept"
    return f"{old_size} {noun} became {len(origins)}, as {write_origins(origins)}"


def _removed(match: SceneMatch) -> list[str]:
    old, parts = match.old, []

    def note(origins: Origins, old_size: int, what: str) -> None:
        if gone := tuple(sorted({*range(old_size)} - {*origins})):
            parts.append(what.replace("{}", write_origins(gone), 1))

    for index, sensor in enumerate(old.sensors):
        name = f"sensor {old_name(old.sensors, index)}"
        if index in match.sensors:
            readings = match.readings[match.sensors.index(index)]
            note(readings, sensor.shape[-1], f"{_LAST_AXIS[sensor.kind]} {{}} of {name}")
            if sensor.is_goal and not match.new.sensors[match.sensors.index(index)].is_goal:
                parts.append(f"{name} as a goal")
        elif 0 not in sensor.shape:
            parts.append(f"{name} {list(sensor.shape)}")
    note(match.continuous, old.actions.continuous_size, "continuous actions {}")
    note(match.branches, len(old.actions.branches), "branches {}")
    for origin, choices in zip(match.branches, match.choices, strict=True):
        if origin is not None:
            note(choices, old.actions.branches[origin], f"choices {{}} of branch {origin}")
    return parts


def _entries(match: SceneMatch) -> list[str]:
    """Returns the lines of `init_mapping` for the parts that were matched by a guess."""
    old, new, entries = match.old, match.new, []
    is_swapped = None in match.sensors and len({*match.sensors} - {None}) < len(old.sensors)
    if is_swapped or (len(new.sensors) > 1 and not all(map(has_name, old.sensors))):
        entries += sensor_entries(new.sensors, old.sensors, match.sensors)
    resized = [
        f"  {as_key(sensor.name)}: {write_origins(readings)}"
        for sensor, origin, readings in zip(new.sensors, match.sensors, match.readings, strict=True)
        if origin is not None and len(readings) != old.sensors[origin].shape[-1]
    ]
    entries += ["readings:", *resized] if resized else []
    if 0 < len(match.continuous) != old.actions.continuous_size > 0:
        entries.append(f"continuous_actions: {write_origins(match.continuous)}")
    if 0 < len(match.branches) != len(old.actions.branches) > 0:
        entries.append(f"branches: {write_origins(match.branches)}")
    resized = [
        f"  {index}: {write_origins(choices)}"
        for index, (origin, choices) in enumerate(zip(match.branches, match.choices, strict=True))
        if origin is not None and len(choices) != old.actions.branches[origin]
    ]
    return entries + (["choices:", *resized] if resized else [])
