"""Opens the checkpoints of a run of `mlagents-learn` 1.x as saved behaviors. Needs no TensorFlow.

A .pt file lists neither its scene nor its settings. Until the game shows the behavior, its `spec`
is empty, and its settings are taken to be today's wherever the file does not tell otherwise.
"""

import contextlib
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasrl.checkpoints.checkpoint import SavedBehavior
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.originals import NEWEST
from kerasrl.errors import ConfigError
from kerasrl.mlagents.torch_files import read_torch_file
from kerasrl.reporting.curves import read_curves
from kerasrl.settings import BehaviorSettings, settings_to_dict
from kerasrl.spaces.specs import ActionSpec, BehaviorSpec

logger = logging.getLogger(__name__)

ACTOR, Q_NETWORK, POCA_ADAM = "Policy", "Optimizer:q_network", "Optimizer:adam"
_RATING, _LESSON = "Self-play/ELO", "Environment/Lesson Number/"
_REWARD, _GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"
_TEMPERATURES = ("Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff")


def open_torch_checkpoint(
    path: Path, behavior: str, today: BehaviorSettings, originals: RunFolder | None = None
) -> SavedBehavior:
    """Describes a .pt file, with what the curves and the status file tell of its moment.

    Its counters also have "lessons", by parameter, and SAC's "temperatures".

    Args:
        originals: The run as ML-Agents left it, whose status file is more exact than its curves.
    """
    modules = read_modules(path)
    step = _step(modules)
    if originals and step is None:
        raise not_a_checkpoint(path, "it holds no step count")
    charted = {
        tag: earlier[-1]
        for tag, points in read_curves(path.parent).items()
        if (earlier := [point.value for point in points if point.step <= (step or 0)])
    }
    # A run that was killed leaves no status, or that of an earlier end.
    status = originals.read_status() if originals else {}
    ended_at = _number(status, behavior, "final_checkpoint", "steps")
    stated = _stated(status, behavior) if ended_at == step or path.name == NEWEST else {}
    facts = charted | stated if ended_at == step else stated | charted
    has_learned = any(isinstance(x, Mapping) and x.get("state") for x in modules.values())
    counters = {
        # ML-Agents does not count its updates, and what matters is whether there were any.
        "learner": {"updates": int(has_learned)},
        "league": {"elo": facts[_RATING]} if _RATING in facts else {},
        "lessons": {x.removeprefix(_LESSON): n for x, n in facts.items() if x.startswith(_LESSON)},
        "temperatures": [facts.get(tag, 0.0) for tag in _TEMPERATURES],
    }
    return SavedBehavior(
        path=path,
        behavior=behavior,
        step=step or 0,
        serial=0,
        is_numbered=True,
        is_best=False,
        reward=charted[_REWARD] + charted.get(_GROUP_REWARD, 0.0) if _REWARD in charted else None,
        counters=counters,
        spec=BehaviorSpec((), ActionSpec(0)),
        settings=_settings(modules, today),
        files={},
        checksum="",
    )


def choose_torch_file(files: Mapping[int | None, Path], step: int | None) -> Path:
    """Returns a behavior's newest whole file, or the one that is nearest to `step`.

    ML-Agents writes over `checkpoint.pt` in place, so a kill can tear it.
    """
    numbered = sorted((x for x in files if x is not None), reverse=True)
    if step is not None and numbered:
        return files[min(numbered, key=lambda other: abs(other - step))]
    paths, problems = [files[x] for x in (None, *numbered) if x in files], []
    for path in paths:
        try:
            read_modules(path)
        except ConfigError as error:
            problems.append(error)
            continue
        if problems:
            logger.warning("%s is damaged. Falling back to %s.", paths[0], path.name)
        return path
    raise problems[0]


def read_modules(path: Path) -> dict[str, Any]:
    """Returns the content of a .pt file. Raises ConfigError unless it holds an actor."""
    modules = read_torch_file(path)
    if not isinstance(modules, dict) or ACTOR not in modules:
        raise not_a_checkpoint(path, "it holds no policy")
    if not isinstance(modules[ACTOR], dict) or not all(
        isinstance(key, str) and isinstance(x, np.ndarray) for key, x in modules[ACTOR].items()
    ):
        raise not_a_checkpoint(path, "its policy is no dictionary of tensors")
    return modules


def not_a_checkpoint(path: Path, reason: str) -> ConfigError:
    return ConfigError(
        f"{path} is not a checkpoint of mlagents-learn 1.x: {reason}. Use another of the run's "
        ".pt files, or move this one out of the run."
    )


def _step(modules: Mapping[str, Any]) -> int | None:
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
        (step,) = modules["global_step"].values()
        return max(int(step.item()), 0)
    return None


def _settings(modules: Mapping[str, Any], today: BehaviorSettings) -> dict[str, Any]:
    """Returns today's settings, but for what the file shows or ML-Agents cannot have had."""
    settings = settings_to_dict(today)
    was = "sac" if Q_NETWORK in modules else "poca" if POCA_ADAM in modules else "ppo"
    if was != today.trainer_type:
        settings = {key: settings[key] for key in ("network_settings", "reward_signals")}
    network = settings["network_settings"] | {"activation": "swish", "encoders": {}}
    if "action_model._continuous_distribution.log_sigma" in modules[ACTOR]:
        network["unscaled_actions"] = False
    return settings | {"trainer_type": was, "network_settings": network}


def _stated(status: Mapping[str, Any], behavior: str) -> dict[str, float]:
    """Returns the status under the tags that chart the same things."""
    stated = {_LESSON + name: _number(status, name, "lesson_num") for name in status}
    stated[_RATING] = _number(status, behavior, "elo")
    return {tag: value for tag, value in stated.items() if value is not None}


def _number(data: Any, *keys: str) -> float | None:
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data if isinstance(data, int | float) and math.isfinite(data) else None
