"""Loads demonstrations into one table for a behavior, and notices those in which nobody played."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np

from kerasrl.data.alignment import align
from kerasrl.data.specs import BehaviorSpec, SensorSpec, any_blank
from kerasrl.data.trajectories import Trajectories
from kerasrl.demos.recordings import (
    UNKNOWN_BRANCH_SIZE,
    Recording,
    detect_pairing,
    pair,
    read_recordings,
)
from kerasrl.errors import DemoError
from kerasrl.unity.wire.messages import parse_team_key

logger = logging.getLogger(__name__)

FEWEST_STEPS = 20
FEWEST_STEPS_AMONG_OTHERS = 100  # One short file of a folder may rightly hold a single action.

_EMPTY_VECTOR = (0,)


@attrs.frozen(eq=False)
class Demonstrations:
    """A behavior's recorded steps. Continuous actions are in the environment's units.

    Attributes:
        idleness: A warning for whoever learns from them, if their actions never vary.
    """

    behavior_name: str
    spec: BehaviorSpec
    trajectories: Trajectories
    idleness: str | None = None


def load_demonstrations(
    path: str,
    *,
    pairing: str = "auto",
    image_order: str = "auto",
    expected: BehaviorSpec | None = None,
) -> Demonstrations:
    """Reads a .demo file, or those directly inside a folder.

    Args:
        pairing: Which record holds an observation's action: "next", "same", or "auto" to tell
            from each file.
        image_order: The order of the values of uncompressed images, which files do not state.
            "auto" follows the game that `expected` came from.
        expected: The behavior being trained. The result fits it, down to the sensors' dtypes.

    Raises:
        DemoError: A file cannot be read or does not fit, or there is no step to learn from.
    """
    recordings = list(read_recordings(path, image_order=image_order, live=expected))
    order = expected or recordings[0].spec
    recordings = [_in_order_of(order, recording) for recording in recordings]
    if expected:
        for recording in recordings:
            require_fit(recording, expected, "the environment")
    spec = expected or _common_spec(recordings)
    if any(recording.unsure_of_image_order for recording in recordings):
        logger.warning(
            "%s holds uncompressed images, which are read as Unity packages up to 4.0.0 write "
            "them. If a later one recorded them, set env_settings.image_order to channels_first.",
            path,
        )

    behavior_name = parse_team_key(recordings[0].behavior_name).behavior
    idleness = describe_idleness(path, [measure_variety(x, pairing) for x in recordings])
    tables = []
    while recordings:  # Lets go of each file as soon as it may have been copied.
        tables.append(_convert(pair(recordings.pop(0), pairing), spec.sensors))
    joined = Trajectories.concatenate(tables)
    if not joined.num_steps:
        raise DemoError(f"{path} holds no whole step to learn from. Record for longer.")
    rows = attrs.evolve(joined.rows, exchanges=np.arange(len(joined.rows)))
    segments = attrs.evolve(joined.segments, episodes=np.arange(len(joined.segments)))
    if not expected:
        starts = np.cumsum(segments.lengths + 1) - segments.lengths - 1
        firsts = [values[starts] for values in rows.observations]
        spec = attrs.evolve(spec, begins_blank=any_blank(firsts))
    return Demonstrations(behavior_name, spec, Trajectories(rows, segments), idleness)


def require_fit(recording: Recording, spec: BehaviorSpec, owner: str) -> None:
    """Raises a DemoError that shows both sides, unless one network could serve both."""
    if not _without_empty_sensors(recording.spec).fits(_without_empty_sensors(spec)):
        raise DemoError(
            f"{recording.path} does not fit {owner}.\n"
            f"  The demonstration has: {recording.spec.describe()}\n"
            f"  but {owner} has: {spec.describe()}\n"
            "Use only demonstrations that were recorded with the same sensors and actions."
        )


def _in_order_of(spec: BehaviorSpec, recording: Recording) -> Recording:
    alignment, rows = align(recording.spec, spec), recording.rows
    if alignment is None:
        return recording
    rows = attrs.evolve(
        rows,
        observations=alignment.observations(rows.observations),
        action_masks=alignment.action_masks(rows.action_masks),
        continuous_actions=rows.continuous_actions[:, alignment.continuous],
        discrete_actions=rows.discrete_actions[:, alignment.branches],
    )
    return attrs.evolve(recording, spec=alignment.spec, rows=rows)


def _common_spec(recordings: Sequence[Recording]) -> BehaviorSpec:
    """Returns the first file's spec, with uint8 pixels only where every file has them."""
    first = recordings[0]
    if UNKNOWN_BRANCH_SIZE in first.spec.actions.branches:
        raise DemoError(
            f"{first.path} does not give the sizes of its discrete branches, as happens with "
            "actuator components. Give the environment too, so that they can be read from it."
        )
    for recording in recordings:
        require_fit(recording, first.spec, str(first.path))
    per_file = [_without_empty_sensors(recording.spec).sensors for recording in recordings]
    sensors = tuple(
        sensor
        if all(other.dtype == sensor.dtype for other in others)
        else attrs.evolve(sensor, dtype="float32", native=None)
        for sensor, *others in zip(*per_file, strict=True)
    )
    return attrs.evolve(first.spec, sensors=sensors)


def _without_empty_sensors(spec: BehaviorSpec) -> BehaviorSpec:
    """Drops the empty vector sensor that early packages recorded for every agent."""
    sensors = tuple(sensor for sensor in spec.sensors if sensor.shape != _EMPTY_VECTOR)
    return attrs.evolve(spec, sensors=sensors)


def _convert(table: Trajectories, sensors: Sequence[SensorSpec]) -> Trajectories:
    columns = (column for column in table.rows.observations if column.shape[1:] != _EMPTY_VECTOR)
    observations = tuple(
        np.zeros((len(table.rows), 0), np.float32)
        if sensor.shape == _EMPTY_VECTOR
        else _as_dtype(next(columns), sensor.dtype)
        for sensor in sensors
    )
    return Trajectories(attrs.evolve(table.rows, observations=observations), table.segments)


def _as_dtype(pixels: np.ndarray, dtype: str) -> np.ndarray:
    if pixels.dtype == dtype:
        return pixels
    if dtype == "float32":
        return pixels / np.float32(255)
    return np.rint(np.clip(pixels, 0, 1) * 255).astype(np.uint8)


class ActionVariety(NamedTuple):
    """Whether one file's actions vary. `only` is the action that it holds throughout, if any."""

    path: Path
    steps: int
    only: tuple[float, ...] | None
    is_from_python: bool


def measure_variety(recording: Recording, pairing: str = "auto") -> ActionVariety:
    """Compares a file's actions, leaving out the records that hold no decision."""
    pairing = detect_pairing(recording) if pairing == "auto" else pairing
    rows, goes_on = recording.rows, np.append(~recording.done[:-1], False)
    is_choice = recording.has_action & (np.roll(goes_on, 1) if pairing == "next" else goes_on)
    actions = np.hstack([rows.continuous_actions, rows.discrete_actions])[is_choice]
    is_constant = len(actions) and (actions == actions[0]).all()
    only = tuple(actions[0].tolist()) if is_constant else None
    return ActionVariety(recording.path, len(actions), only, bool(recording.spec.actions.native))


def describe_idleness(path: str, files: Sequence[ActionVariety]) -> str | None:
    """Returns a warning if the actions never vary in `path`, or stay 0 in some files."""
    idle = [file for file in files if file.steps]
    if len({file.only for file in idle}) > 1 or sum(file.steps for file in idle) < FEWEST_STEPS:
        long = (file for file in idle if file.steps >= FEWEST_STEPS_AMONG_OTHERS)
        idle = [file for file in long if file.only and not any(file.only)]
        path = ", ".join(str(file.path) for file in idle)
    if not idle or idle[0].only is None:
        return None
    remedy = (
        "Record a model that has learned the task."
        if idle[0].is_from_python
        else "Check that the agent's Heuristic writes the player's input into actionsOut, and "
        "that the Game view has the focus. Then record again."
    )
    return (
        f"The actions in {path} never vary: all {sum(file.steps for file in idle):,} steps hold "
        f"[{', '.join(f'{value:g}' for value in idle[0].only)}]. Imitating them teaches only "
        f"that, however low the loss. {remedy}"
    )
