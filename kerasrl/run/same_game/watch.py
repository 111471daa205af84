"""Decides whether a connection plays the same game as before, and raises every `GameChange`.

Each connection may be another game: a resume, Play after Stop, or a restarted player. Its first
steps are compared with the last ones before it, again each time that their number has doubled.
"""

import json
import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import attrs
import numpy as np

from kerasrl.data.game_change import GameChange
from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Trajectories
from kerasrl.envs.kinds import find_kind, is_same_environment
from kerasrl.errors import ConfigError
from kerasrl.rollout.agent_table import LAUNCH_SHIFT
from kerasrl.rollout.requests import Rollout
from kerasrl.run.same_game import comparison
from kerasrl.run.same_game.relabeling import Relabeler
from kerasrl.run.same_game.sample import StepSample
from kerasrl.settings import (
    BehaviorSettings,
    RunSettings,
    behavior_from_dict,
    changed_settings,
    settings_to_dict,
)
from kerasrl.settings.loading import read_configuration
from kerasrl.store.checkpoint import BehaviorState, SavedBehavior
from kerasrl.store.folder import RunFolder
from kerasrl.store.saves import SavedRun

logger = logging.getLogger(__name__)

_ENV_SETTINGS = ("env_path", "env_args", "env_kwargs", "agents")
LATER_ENV_SETTINGS = ("wrappers", "vectorized")
"""Described only where they are set, since a save of 0.1.0 lacks them and must not look changed."""
_EVALUATION = ("sample", "max_episode_steps", "env_path", "env_args", "env_kwargs")
_PAYING = ("strength", "import_path", "options")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # In the repr of an object passed from Python.


def describe_task(settings: RunSettings, lessons: Mapping[str, int]) -> dict[str, Any]:
    """The environment, and its parameters in these lessons, as JSON can hold them."""
    return _task_of(settings_to_dict(settings), lessons)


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
        return _task_of(config, {name: lesson["number"] for name, lesson in lessons.items()})
    except (ConfigError, LookupError, TypeError, AttributeError):
        return None


def _task_of(config: Mapping[str, Any], lessons: Mapping[str, int]) -> dict[str, Any]:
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


SAMPLE_PREFIX = "game/"  # of the sample's arrays in a checkpoint
FIRST_LOOK = 256  # steps
TRUSTED_AFTER = 1024  # steps without a change, from which a connection adds to the sample
DECIDED_AFTER = 2048  # steps, by which all but a change of rare events has shown
LAST_LOOK = 131_072  # steps
WANTED_COVERAGE = 0.75  # of the old steps. Until it is decided, the event waits for that.


class _Policy(Protocol):
    @property
    def spec(self) -> BehaviorSpec: ...

    @property
    def action_limit(self) -> float: ...


class Behavior(Protocol):
    """What the watch needs of a trainer."""

    name: str
    settings: BehaviorSettings

    @property
    def policy(self) -> _Policy: ...


class Connections:
    """Compares one behavior's play across its connections.

    Attributes:
        sample: The latest steps that are taken to be of the present game.
    """

    def __init__(self, sample: StepSample) -> None:
        self.sample = sample
        self._trial: _Trial | None = None

    @property
    def is_deciding(self) -> bool:
        return self._trial is not None and self._trial.is_deciding

    def connect(self) -> None:
        """Later steps may be of another game. Those of a very short connection are forgotten."""
        if self._trial and self._trial.new.count > self.sample.count:
            self._trust(self._trial)
        self._trial = _Trial(self.sample.copy()) if self.sample.count else None

    def forget(self) -> None:
        self.sample, self._trial = self.sample.empty(), None

    def add(self, table: Trajectories, *, has_rivals: bool = False) -> GameChange | None:
        trial = self._trial
        if trial is None:
            self.sample.add(table)
            return None
        trial.untrusted.append(table)
        change = trial.add(table, has_rivals=has_rivals)
        if change and change.cause == "play":
            if trial.has_trusted:
                trial.untrusted = [table]
            self.sample = self.sample.empty()
        if change or trial.has_trusted or (trial.new.count >= TRUSTED_AFTER and not trial.is_held):
            self._trust(trial)
        if trial.is_over:
            self._trial = None
        return change

    def _trust(self, trial: "_Trial") -> None:
        for table in trial.untrusted:
            self.sample.add(table)
        trial.untrusted, trial.has_trusted = [], True


class _Trial:
    """The comparison of one connection with what came before it.

    Attributes:
        untrusted: The tables that have yet to enter the behavior's sample.
        is_held: The rewards differ, but the event waits until old steps can be relabeled.
    """

    def __init__(self, old: StepSample) -> None:
        self.old, self.new = old, old.empty(keeps_first=True)
        self.untrusted: list[Trajectories] = []
        self.has_trusted = self.is_held = self.is_over = False
        self._rewards_changed = self._limit_changed = False
        self._looked_at = 0

    @property
    def is_deciding(self) -> bool:
        return self._looked_at < DECIDED_AFTER and not self._rewards_changed

    def add(self, table: Trajectories, *, has_rivals: bool) -> GameChange | None:
        old, new = self.old, self.new
        new.add(table)
        if new.count >= max(FIRST_LOOK, 1 << self._looked_at.bit_length()):
            if change := self._look(has_rivals=has_rivals):
                return change
        is_news = not (self._limit_changed or self._rewards_changed or self.is_held)
        if is_news and comparison.time_limits_differ(old, new):
            self._limit_changed = True
            return GameChange(cause="scoring", new_steps=new.count)
        return None

    def _look(self, *, has_rivals: bool) -> GameChange | None:
        old, new = self.old, self.new
        has_new_moves = self._looked_at < comparison.DYNAMICS_STEPS
        self._looked_at = new.count
        self.is_over = new.count >= LAST_LOOK
        differ = self.is_held or (
            not self._rewards_changed and comparison.rewards_differ(old, new, has_rivals=has_rivals)
        )
        if has_new_moves and comparison.dynamics_differ(old, new, has_rivals=has_rivals):
            self.is_over = True
            return GameChange(new_steps=new.count, rewards_changed=differ, dynamics_changed=True)
        if not differ:
            return None
        relabel = Relabeler(old, new)
        self.is_held = relabel.coverage < WANTED_COVERAGE and new.count < DECIDED_AFTER
        if self.is_held:
            return None
        self._rewards_changed = True
        return GameChange(new_steps=new.count, rewards_changed=True, relabel=relabel)


class GameWatch:
    """Tells a run of each change of its behaviors' game, and says it on the console.

    Args:
        has_rivals: Whether a behavior plays against others that learn.
    """

    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        saved: SavedRun,
        *,
        has_rivals: Callable[[str], bool],
    ) -> None:
        self._settings, self._folder, self._saved = settings, folder, saved
        self._has_rivals = has_rivals
        self._answer = settings.checkpoint_settings.game_changed
        self._behaviors: dict[str, Connections] = {}
        self._launches: dict[tuple[str, int], int] = {}  # by behavior and worker
        self._stated: dict[str, str] | None = None

    def add_behavior(self, behavior: Behavior, lessons: Mapping[str, int]) -> GameChange | None:
        """Call once for each that learns. Returns what the settings say about a resumed one."""
        name, policy = behavior.name, behavior.policy
        sample = StepSample(policy.spec, action_limit=policy.action_limit)
        self._behaviors[name] = connections = Connections(sample)
        saved = self._saved.behaviors.get(name)
        if saved is None:
            return None
        if self._answer == "yes":
            _announce(name, "--game-changed says that the game has changed", "forgets old steps")
            return GameChange(rewards_changed=True, dynamics_changed=True)
        sample.restore(_saved_sample(saved))
        if self._answer == "auto":
            connections.connect()
            if not sample.count and not behavior.settings.algorithm.is_offline:
                logger.info(
                    "The save of '%s' holds no steps to compare the game with. If you have edited "
                    "the game since, resume with --game-changed yes.",
                    name,
                )
        return self._stated_change(behavior, saved, lessons)

    def look(self, name: str, rollout: Rollout) -> dict[str, GameChange]:
        """Call once the behavior's learner has taken the rollout's steps."""
        connections, table = self._behaviors[name], rollout.trajectories[name]
        launch = int(table.segments.episodes[0]) >> LAUNCH_SHIFT
        if self._launches.setdefault((name, rollout.worker_id), launch) != launch:
            self._launches[name, rollout.worker_id] = launch
            # Workers that are restarted one by one share a comparison.
            is_shared = connections.is_deciding and self._settings.env_settings.num_envs > 1
            if self._answer != "no" and not is_shared:
                connections.connect()
        change = connections.add(table, has_rivals=self._has_rivals(name))
        if change is None:
            return {}
        _announce(name, *_describe(change))
        return {name: change}

    def pass_lesson(self) -> dict[str, GameChange]:
        for connections in self._behaviors.values():
            connections.forget()
        return dict.fromkeys(self._behaviors, GameChange(cause="lesson"))

    def is_deciding(self, name: str) -> bool:
        """Whether it is too early to take a new connection's scores for the old game's."""
        return name in self._behaviors and self._behaviors[name].is_deciding

    def stamp(self, states: Mapping[str, BehaviorState]) -> dict[str, BehaviorState]:
        """Adds each behavior's sample to its state."""
        stamped = dict(states)
        for name in states.keys() & self._behaviors.keys():
            sample = self._behaviors[name].sample.save()
            arrays = {SAMPLE_PREFIX + key: array for key, array in sample.items()}
            stamped[name] = attrs.evolve(states[name], arrays={**states[name].arrays, **arrays})
        return stamped

    def save(self, lessons: Mapping[str, int]) -> dict[str, Any]:
        return {"task": describe_task(self._settings, lessons)}

    def _stated_change(
        self, behavior: Behavior, saved: SavedBehavior, lessons: Mapping[str, int]
    ) -> GameChange | None:
        if self._stated is None:  # Only once, as a later behavior may appear in a later lesson.
            task = describe_task(self._settings, lessons)
            self._stated = task_changes(self._saved.run_state, self._folder, task)
        stated = dict(self._stated)
        is_scoring = all(key.startswith("evaluation") for key in stated)
        if has_other_rewards(saved, behavior.settings):
            stated["reward_signals"] = "its reward_signals are other ones"
        if not stated:
            return None
        _announce(behavior.name, f"The task has changed ({'; '.join(stated.values())})")
        return GameChange(cause="scoring" if is_scoring else "settings")


def _saved_sample(saved: SavedBehavior) -> dict[str, np.ndarray]:
    arrays = saved.read_arrays()
    ours = (key for key in arrays if key.startswith(SAMPLE_PREFIX))
    return {key.removeprefix(SAMPLE_PREFIX): arrays[key] for key in ours}


def _describe(change: GameChange) -> tuple[str, str]:
    """What the steps have shown, and what becomes of the old ones."""
    shown = f"as {change.new_steps:,} steps show"
    if change.cause == "scoring":
        return f"The game's time limit has changed, {shown}", ""
    if not change.dynamics_changed:
        return f"The game's rewards have changed, {shown}", "stops learning from the old ones"
    what = "physics and rewards" if change.rewards_changed else "physics"
    return f"The game's {what} have changed, {shown}", "forgets old steps"


def _announce(name: str, news: str, outcome: str = "") -> None:
    outcome = f"{outcome}, and " if outcome else ""
    logger.info("%s. '%s' %ssearches for its best model anew.", news, name, outcome)
