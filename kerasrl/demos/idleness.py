"""Notices a recording in which nobody played. Cloning it reaches a low loss, and looks well."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kerasrl.demos.pairing import detect_pairing
from kerasrl.demos.recordings import Recording

FEWEST_STEPS = 20
FEWEST_STEPS_AMONG_OTHERS = 100  # One short file of a folder may rightly hold a single action.


class Variety(NamedTuple):
    """Of one file's actions. `only` is the action that it holds throughout, if there is one."""

    path: Path
    steps: int
    only: tuple[float, ...] | None
    is_from_python: bool


def measure_variety(recording: Recording, pairing: str = "auto") -> Variety:
    """Leaves out the records that hold no choice, such as an episode's first in Unity's files."""
    pairing = detect_pairing(recording) if pairing == "auto" else pairing
    rows, goes_on = recording.rows, np.append(~recording.done[:-1], False)
    is_choice = recording.has_action & (np.roll(goes_on, 1) if pairing == "next" else goes_on)
    actions = np.hstack([rows.continuous_actions, rows.discrete_actions])[is_choice]
    is_constant = len(actions) and (actions == actions[0]).all()
    only = tuple(actions[0].tolist()) if is_constant else None
    return Variety(recording.path, len(actions), only, bool(recording.spec.actions.native))


def describe_idleness(path: str, files: Sequence[Variety]) -> str | None:
    """A warning, if the actions never vary in all of `path`, or stay 0 in some of its files."""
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
