"""Decides whether a connection plays the same game as before, and makes every `GameChange`.

Each connection may be another game: a resume, Play after Stop, or a restarted player. Its first
steps are compared with the last ones before it, again each time that their number has doubled.
A resume's settings are compared too.
"""

import contextlib
import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from kerasrl.data.game_change import GameChange
from kerasrl.data.trajectories import Trajectories
from kerasrl.envs.kinds import find_kind, is_same_environment
from kerasrl.errors import ConfigError
from kerasrl.rollout.agent_table import LAUNCH_SHIFT
from kerasrl.rollout.requests import Rollout
from kerasrl.run.same_game import comparison
from kerasrl.run.same_game.relabeling import Relabeler
from kerasrl.run.same_game.sample import StepEncoder, StepSample, StepTable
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

if TYPE_CHECKING:  # The game starts before TensorFlow is imported.
    from kerasrl.run.trainer import Trainer

logger = logging.getLogger(__name__)

SAMPLE_PREFIX = "game/"  # of the sample's arrays in a checkpoint

# In steps of the new connection:
FIRST_LOOK = 256
TRUSTED_AFTER = 1024  # A shorter connection may hide a change, so it leaves the sample as it was.
DECIDED_AFTER = 2048  # By then, all but a change of rare events has shown.
LAST_LOOK = 131_072
WANTED_COVERAGE = 0.75  # of the old steps. Until it is decided, a change of rewards waits for that.

_ENV_SETTINGS = ("env_path", "env_args", "env_kwargs", "agents")
LATER_ENV_SETTINGS = ("wrappers", "vectorized")
"""Described only where they are set, since a save of 0.1.0 lacks them and must not look changed."""
_EVALUATION = ("sample", "max_episode_steps", "env_path", "env_args", "env_kwargs")
_PAYING = ("strength", "import_path", "options")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # In the repr of an object passed from Python.


class GameWatch:
    """Finds each change of a run's games, and announces it.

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
        self._detectors: dict[str, ChangeDetector] = {}
        self._launches: dict[tuple[str, int], int] = {}  # by behavior and worker
        self._task_changes: dict[str, str] | None = None

    def add_behavior(self, trainer: "Trainer", lessons: Mapping[str, int]) -> GameChange | None:
        """Starts to watch a behavior that learns. Returns the change that its settings show."""
        name, policy = trainer.name, trainer.policy
        # No earlier episode has a number as high as the count of steps.
        encoder = StepEncoder(policy.spec, policy.action_limit, first_episode=trainer.step)
        self._detectors[name] = detector = ChangeDetector(encoder)
        saved = self._saved.behaviors.get(name)
        if saved is None:
            return None
        if self._answer == "yes":
            _announce(name, "--game-changed says that the game has changed", "forgets old steps")
            return GameChange(rewards_changed=True, dynamics_changed=True)
        with self._surviving_errors(name):
            detector.sample.restore(_saved_sample(saved))
        if self._answer == "auto":
            detector.connect()
            if not detector.sample.count and not trainer.settings.algorithm.is_offline:
                logger.info(
                    "The save of '%s' holds no steps to compare the game with. If you have edited "
                    "the game since, resume with --game-changed yes.",
                    name,
                )
        return self._change_of_settings(trainer, saved, lessons)

    def look(self, name: str, rollout: Rollout) -> dict[str, GameChange]:
        """Returns the change that a rollout reveals. Call once the learner has stored its steps."""
        detector, table = self._detectors[name], rollout.trajectories[name]
        launch = int(table.segments.episodes[0]) >> LAUNCH_SHIFT
        if self._launches.setdefault((name, rollout.worker_id), launch) != launch:
            self._launches[name, rollout.worker_id] = launch
            # Workers that are restarted one by one share a comparison.
            is_shared = detector.is_deciding and self._settings.env_settings.num_envs > 1
            if self._answer != "no" and not is_shared:
                detector.connect()
        with self._surviving_errors(name):
            if change := detector.add(table, has_rivals=self._has_rivals(name)):
                _announce(name, *_describe(change))
                return {name: change}
        return {}

    def pass_lesson(self) -> dict[str, GameChange]:
        """Returns every behavior's change at a new lesson, and forgets the old lesson's steps."""
        for detector in self._detectors.values():
            detector.forget()
        return dict.fromkeys(self._detectors, GameChange(cause="lesson"))

    def is_deciding(self, name: str) -> bool:
        """Whether it is too early to take a new connection's scores for the old game's."""
        return name in self._detectors and self._detectors[name].is_deciding

    def stamp(self, states: Mapping[str, BehaviorState]) -> dict[str, BehaviorState]:
        """Adds each behavior's sample to its state."""
        stamped = dict(states)
        for name in states.keys() & self._detectors.keys():
            sample = self._detectors[name].trusted_sample.save()
            arrays = {SAMPLE_PREFIX + key: array for key, array in sample.items()}
            stamped[name] = attrs.evolve(states[name], arrays={**states[name].arrays, **arrays})
        return stamped

    def save(self, lessons: Mapping[str, int]) -> dict[str, Any]:
        return {"task": describe_task(self._settings, lessons)}

    @contextlib.contextmanager
    def _surviving_errors(self, name: str) -> Iterator[None]:
        """Turns an error into a warning, since a run can train on without the comparison."""
        try:
            with np.errstate(all="ignore"):
                yield
        except Exception as error:
            self._detectors[name].forget()
            logger.debug("The comparison failed here:", exc_info=True)
            logger.warning(
                "The game of '%s' could not be compared with its earlier steps (%r). If you have "
                "edited it, stop the run, and resume with --game-changed yes.",
                name,
                error,
            )

    def _change_of_settings(
        self, trainer: "Trainer", saved: SavedBehavior, lessons: Mapping[str, int]
    ) -> GameChange | None:
        if self._task_changes is None:  # Only once, as a behavior may appear in a later lesson.
            task = describe_task(self._settings, lessons)
            self._task_changes = task_changes(self._saved.run_state, self._folder, task)
        changes = dict(self._task_changes)
        is_scoring = all(key.startswith("evaluation") for key in changes)
        if has_other_rewards(saved, trainer.settings):
            changes["reward_signals"] = "its reward_signals are other ones"
        if not changes:
            return None
        _announce(trainer.name, f"The task has changed ({'; '.join(changes.values())})")
        return GameChange(cause="scoring" if is_scoring else "settings")


@attrs.define
class _Trial:
    """The comparison of one connection with what came before it.

    Attributes:
        looked_at: The count of new steps at the last comparison.
        is_held: The rewards differ, but the change waits until old steps can be relabeled.
    """

    old: StepSample
    new: StepSample = attrs.Factory(lambda: StepSample(keeps_first=True))
    looked_at: int = 0
    is_held: bool = False
    rewards_changed: bool = False
    limit_changed: bool = False


class ChangeDetector:
    """Compares one behavior's play across its connections.

    Attributes:
        sample: The latest steps, since the last change.
    """

    def __init__(self, encoder: StepEncoder) -> None:
        self.sample = StepSample()
        self._encoder = encoder
        self._trial: _Trial | None = None

    @property
    def is_deciding(self) -> bool:
        trial = self._trial
        return trial is not None and trial.looked_at < DECIDED_AFTER and not trial.rewards_changed

    @property
    def trusted_sample(self) -> StepSample:
        """The sample to compare the next connection with. It lacks steps that may hide a change."""
        trial = self._trial
        if not trial or trial.rewards_changed or trial.limit_changed:
            return self.sample
        is_short = trial.new.count < min(TRUSTED_AFTER, trial.old.count)
        return trial.old if is_short or trial.is_held else self.sample

    def connect(self) -> None:
        """Starts a comparison, since later steps may be of another game."""
        old = self.trusted_sample
        self.sample, self._trial = old.copy(), _Trial(old) if old.count else None

    def forget(self) -> None:
        self.sample, self._trial = StepSample(), None

    def add(self, table: Trajectories, *, has_rivals: bool = False) -> GameChange | None:
        """Takes the next table, and returns the change that it reveals."""
        steps, trial = self._encoder.encode(table), self._trial
        self.sample.add(steps)
        return self._compare(trial, steps, has_rivals=has_rivals) if trial else None

    def _compare(self, trial: _Trial, steps: StepTable, *, has_rivals: bool) -> GameChange | None:
        trial.new.add(steps)
        is_due = trial.new.count >= max(FIRST_LOOK, 1 << trial.looked_at.bit_length())
        if is_due and (change := self._look(trial, has_rivals=has_rivals)):
            self.sample = trial.new.copy()
            return change
        is_news = not (trial.limit_changed or trial.rewards_changed or trial.is_held)
        if is_news and comparison.time_limits_differ(trial.old, trial.new):
            trial.limit_changed = True
            return GameChange(cause="scoring", new_steps=trial.new.count)
        return None

    def _look(self, trial: _Trial, *, has_rivals: bool) -> GameChange | None:
        old, new, encoder = trial.old, trial.new, self._encoder
        earlier, trial.looked_at = trial.looked_at, new.count
        if new.count >= LAST_LOOK:
            self._trial = None
        floor = max(old.event_floor, new.event_floor)
        pairs = [(old.events(floor), new.events(floor))]
        if earlier < len(new.steps):  # Or they are the ones that were compared before.
            pairs.append((old.steps, new.steps))
        differ = trial.is_held or (
            not trial.rewards_changed
            and any(comparison.rewards_differ(*x, has_rivals=has_rivals) for x in pairs)
        )
        # Other rewards or another opponent would explain a loss, and the former show sooner.
        is_loss_telling = new.count >= TRUSTED_AFTER and not (
            differ or trial.rewards_changed or has_rivals
        )
        if earlier < comparison.DYNAMICS_STEPS and (
            comparison.dynamics_differ(old.steps, new.steps, has_rivals=has_rivals)
            or (is_loss_telling and comparison.has_lost_its_earnings(old.steps, new.steps))
        ):
            self._trial = None
            return GameChange(new_steps=new.count, rewards_changed=differ, dynamics_changed=True)
        if not differ:
            return None
        relabeler = Relabeler(old, new)
        is_enough = relabeler.coverage >= WANTED_COVERAGE or relabeler.is_reversal
        trial.is_held = not is_enough and new.count < DECIDED_AFTER
        if trial.is_held:
            return None
        trial.rewards_changed = True
        return GameChange(
            new_steps=new.count,
            rewards_changed=True,
            is_reversal=relabeler.is_reversal,
            relabel=lambda steps: relabeler(encoder.encode_single(steps)),
        )


def _saved_sample(saved: SavedBehavior) -> dict[str, np.ndarray]:
    arrays = saved.read_arrays()
    ours = (key for key in arrays if key.startswith(SAMPLE_PREFIX))
    return {key.removeprefix(SAMPLE_PREFIX): arrays[key] for key in ours}


def _describe(change: GameChange) -> tuple[str, str]:
    """Returns what the steps have shown, and what becomes of the old ones."""
    shown = f"as {change.new_steps:,} steps show"
    if change.cause == "scoring":
        return f"The game's time limit has changed, {shown}", ""
    if not change.dynamics_changed:
        return f"The game's rewards have changed, {shown}", "stops learning from the old ones"
    what = "physics and rewards" if change.rewards_changed else "physics or rules"
    return f"The game's {what} have changed, {shown}", "forgets old steps"


def _announce(name: str, news: str, outcome: str = "") -> None:
    outcome = f"{outcome}, and " if outcome else ""
    logger.info("%s. '%s' %ssearches for its best model anew.", news, name, outcome)


def describe_task(settings: RunSettings, lessons: Mapping[str, int]) -> dict[str, Any]:
    """Returns the environment's settings, and its parameters in these lessons, for JSON."""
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
    """Whether the reward signals pay for something else. Their discounts and rates may differ."""
    return _payments(behavior_from_dict(saved.settings)) != _payments(settings)


def _makes_other_task(key: str, old: Any, new: Any) -> bool:
    """Whether a changed setting changes the task. A path or arguments do not, but an id does."""
    if key.endswith(".env_path"):
        are_ids = all(path and find_kind(path).registries for path in (old, new))
        return are_ids and not is_same_environment(old, new)
    return not key.endswith(".env_args")


def _payments(settings: BehaviorSettings) -> Any:
    signals = settings_to_dict(settings)["reward_signals"].items()
    return _as_json({name: [signal.get(key) for key in _PAYING] for name, signal in signals})


def _configured_task(run_state: Mapping[str, Any], folder: RunFolder) -> dict[str, Any] | None:
    """Returns the task in the run's configuration file, for a save that holds none."""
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
    """Describes a sampler without its seed, since other draws are still the same task."""
    kind, given = sampler["sampler_type"], dict(sampler["sampler_parameters"])
    del given["seed"]
    return given["value"] if kind == "constant" else {"sampler_type": kind, **given}


def _as_json(value: Any) -> Any:
    return json.loads(_ADDRESS.sub("", json.dumps(value)), parse_constant=str)


def _shown(value: object) -> str:
    return "absent" if value is None else str(value)
