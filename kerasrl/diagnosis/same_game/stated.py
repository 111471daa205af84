"""The changes of task that a resume's settings state, and that need no evidence from play."""

import json
import re
from collections.abc import Mapping
from typing import Any

from kerasrl.checkpoints.checkpoint import SavedBehavior
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.envs.kinds import find_kind, is_same_environment
from kerasrl.errors import ConfigError
from kerasrl.settings import (
    BehaviorSettings,
    RunSettings,
    behavior_from_dict,
    changed_settings,
    settings_to_dict,
)
from kerasrl.settings.loading import read_configuration

_ENV_SETTINGS = ("env_path", "env_args", "env_kwargs", "agents")
LATER_ENV_SETTINGS = ("wrappers", "vectorized")
"""Described only where they are set, since a save of 0.1.0 lacks them and must not look changed."""
_EVALUATION = ("sample", "max_episode_steps", "env_path", "env_args", "env_kwargs")
_PAYING = ("strength", "import_path", "options")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # In the repr of an object passed from Python.


def describe_task(settings: RunSettings, lessons: Mapping[str, int]) -> dict[str, Any]:
    """The environment, and its parameters in these lessons, as JSON can hold them."""
    return _describe(settings_to_dict(settings), lessons)


def task_changes(
    run_state: Mapping[str, Any], folder: RunFolder, task: Mapping[str, Any]
) -> dict[str, str]:
    """Describes each difference between a save's task and `task`, by its key."""
    then = run_state.get("task") or _configured_task(run_state, folder) or task
    return {
        key: f"{key} was {_shown(old)}, now {_shown(new)}"
        for key, old, new in changed_settings(then, task)
        if _makes_other_task(key, old, new)
    }


def has_other_goal(run_state: Mapping[str, Any], folder: RunFolder, settings: RunSettings) -> bool:
    """Whether the last lessons, in which `target_reward` counts, are another task than a save's."""
    if settings.checkpoint_settings.game_changed == "yes":
        return True
    parameters = settings.environment_parameters
    now = describe_task(settings, {name: len(x.curriculum) - 1 for name, x in parameters.items()})
    keys = list(task_changes(run_state, folder, now))
    if settings.evaluation:  # It plays the last lessons, whichever training has reached.
        keys = [key for key in keys if not key.startswith("environment_parameters.")]
    return bool(keys)


def has_other_rewards(saved: SavedBehavior, settings: BehaviorSettings) -> bool:
    """Whether the policy is paid for something else. How a signal discounts or learns is free."""
    return _payments(behavior_from_dict(saved.settings)) != _payments(settings)


def _makes_other_task(key: str, old: Any, new: Any) -> bool:
    """Where a game lies and how it is started say nothing, so only play can tell. An id does."""
    if key.endswith(".env_path"):
        are_ids = all(path and find_kind(path).registries for path in (old, new))
        return are_ids and not is_same_environment(old, new)
    return not key.endswith(".env_args")


def _payments(settings: BehaviorSettings) -> Any:
    signals = settings_to_dict(settings)["reward_signals"].items()
    return _as_json({name: [signal.get(key) for key in _PAYING] for name, signal in signals})


def _configured_task(run_state: Mapping[str, Any], folder: RunFolder) -> dict[str, Any] | None:
    """For a save that holds no task. The file is the last process's until this one reports."""
    try:
        config = read_configuration(folder.configuration)
        lessons = run_state["curriculum"]["lessons"]
        return _describe(config, {name: lesson["number"] for name, lesson in lessons.items()})
    except (ConfigError, LookupError, TypeError, AttributeError):
        return None


def _describe(config: Mapping[str, Any], lessons: Mapping[str, int]) -> dict[str, Any]:
    parameters, environment = config["environment_parameters"], config["env_settings"]
    keys = [*_ENV_SETTINGS, *filter(environment.get, LATER_ENV_SETTINGS)]
    task = {
        "env_settings": {key: environment[key] for key in keys},
        "environment_parameters": {
            name: _value(parameters[name]["curriculum"][number]["value"])
            for name, number in lessons.items()
        },
    }
    if evaluation := config.get("evaluation"):
        played = (parameters | evaluation["environment_parameters"]).items()
        task["evaluation"] = {key: evaluation[key] for key in _EVALUATION} | {
            "environment_parameters": {
                name: _value(parameter["curriculum"][-1]["value"]) for name, parameter in played
            }
        }
    return dict(_as_json(task))


def _value(sampler: Mapping[str, Any]) -> Any:
    """Without the seed, since other draws are still the same task."""
    kind, given = sampler["sampler_type"], dict(sampler["sampler_parameters"])
    del given["seed"]
    return given["value"] if kind == "constant" else {"sampler_type": kind, **given}


def _as_json(value: Any) -> Any:
    return json.loads(_ADDRESS.sub("", json.dumps(value)), parse_constant=str)


def _shown(value: object) -> str:
    return "absent" if value is None else str(value)
