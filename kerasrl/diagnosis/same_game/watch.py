"""The one owner of "is this the same game?". It raises every `GameChange` of a run.

Each connection may be another game: a resume, Play after Stop, or a restarted player. Its first
steps are compared with the last ones before it, again each time that their number has doubled.
"""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import attrs
import numpy as np

from kerasrl.acting.agent_table import LAUNCH_SHIFT
from kerasrl.acting.orders import Delivery
from kerasrl.checkpoints.checkpoint import BehaviorState, SavedBehavior
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.store import SavedRun
from kerasrl.diagnosis.same_game import comparison
from kerasrl.diagnosis.same_game.relabeling import Relabeler
from kerasrl.diagnosis.same_game.sample import StepSample
from kerasrl.diagnosis.same_game.stated import describe_task, has_other_rewards, task_changes
from kerasrl.experience.game_change import GameChange
from kerasrl.experience.trajectories import Trajectories
from kerasrl.settings import BehaviorSettings, RunSettings
from kerasrl.spaces.specs import BehaviorSpec

logger = logging.getLogger(__name__)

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

    def look(self, name: str, delivery: Delivery) -> dict[str, GameChange]:
        """Call once the behavior's learner has taken the delivery's steps."""
        connections, table = self._behaviors[name], delivery.trajectories[name]
        launch = int(table.segments.episodes[0]) >> LAUNCH_SHIFT
        if self._launches.setdefault((name, delivery.worker_id), launch) != launch:
            self._launches[name, delivery.worker_id] = launch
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
