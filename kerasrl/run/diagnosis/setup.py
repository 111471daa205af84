"""Checks of how a game and its settings are set up: what connects, and what can never learn."""

import re
from collections.abc import Callable, Collection, Mapping

from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.errors import ConfigError
from kerasrl.rollout.requests import Rollout
from kerasrl.run.diagnosis.findings import FEWEST_STEPS, Subject, TrainerView
from kerasrl.run.diagnosis.signals import sensor_label
from kerasrl.settings.behaviors import ReplaySettings

PATIENCE = 5000  # decisions of others, from which nobody learned
PATIENCE_FACTOR = 4  # times the longest wait from which a behavior has come back
FIRST_REPLICATOR = (2, 2, 1)  # the version of Unity's package


def introduce(key: TeamKey, spec: BehaviorSpec, *, agents: int, games: int) -> str:
    """Describes a team for the console. `agents` ask for one game's first decision."""
    team = f", team {key.team}," if key.team else ""
    each = f" in each of {games} games" if games > 1 else ""
    sensors = [
        f"{sensor_label(spec.sensors, index)} {list(sensor.shape)}{' (goal)' * sensor.is_goal}"
        for index, sensor in enumerate(spec.sensors)
    ]
    actions = []
    if size := spec.actions.continuous_size:
        actions.append(f"{size} continuous")
    if branches := spec.actions.branches:
        actions.append(f"discrete branches {list(branches)}")
    return (
        f"'{key.behavior}'{team} has {agents} agent{'s' * (agents != 1)}{each}. "
        f"Sensors: {', '.join(sensors) or 'none'}. Actions: {', '.join(actions) or 'none'}."
    )


def require_senses_and_actions(name: str, spec: BehaviorSpec) -> None:
    """Raises ConfigError for a Unity behavior that has no actions or no observations."""
    if not spec.actions.continuous_size and not spec.actions.branches:
        raise ConfigError(
            f"'{name}' has no actions, so there is nothing to learn. In its Behavior Parameters, "
            "set Continuous Actions or Discrete Branches above 0. If it is not meant to learn, "
            "set its Behavior Type to Heuristic Only."
        )
    if not any(all(sensor.shape) for sensor in spec.sensors):
        raise ConfigError(
            f"'{name}' observes nothing. In its Behavior Parameters, set the Space Size to the "
            "number of values that CollectObservations adds, or add a sensor component."
        )


def ignored_num_areas(areas: int, *, agents: int, package: str | None) -> str | None:
    """Returns a warning if a Unity game of that many agents has ignored `--num-areas`."""
    version = tuple(map(int, re.findall("[0-9]{1,9}", package or "")[:3]))
    if areas > 1 and version and version < FIRST_REPLICATOR:
        evidence = f"package {'.'.join(map(str, version))} never reads it"
    elif agents < areas:
        evidence = f"the game has only {agents} agent{'s' * (agents != 1)}"
    else:
        return None
    return (
        f"--num-areas {areas} does nothing here: {evidence}. It needs a Training Area Replicator "
        "in the scene (package 2.2.1 or later; from 3.0, untick its Build Only to use it in the "
        "Editor). Or duplicate the training area in the scene yourself."
    )


def deterministic_learning(subject: Subject) -> str | None:
    """Returns a warning if `deterministic` keeps the learner from exploring."""
    settings, algorithm = subject.settings, subject.settings.algorithm
    explores_by_sampling = algorithm.head != "greedy" and not algorithm.is_offline
    if not (settings.network_settings.deterministic and explores_by_sampling):
        return None
    use = subject.terms(
        unity="tick Deterministic Inference in Behavior Parameters to use them",
        python="kerasrl evaluate plays with them",
    )
    return (
        f"'{subject.name}' learns with deterministic, so it never tries another action than its "
        "likeliest, and hardly learns. Train without --deterministic and "
        f"network_settings.deterministic. Every export has deterministic outputs anyway: {use}."
    )


class UnfilledBuffer:
    """Finds that `max_steps` comes before the first update."""

    topic = "the buffer"
    is_dead_end = False

    def __init__(self, trainer: TrainerView) -> None:
        self._trainer = trainer
        self._first_updates = trainer.updates

    def look(self, rollout: Rollout) -> None:
        """Does nothing: the finding rests on the settings and the trainer's counts."""

    def finding(self, *, is_over: bool) -> str | None:
        trainer, settings = self._trainer, self._trainer.settings
        if trainer.updates > self._first_updates:
            return None
        given, left = settings.hyperparameters, settings.max_steps - trainer.first_step
        if settings.algorithm.is_on_policy:
            key, needed = "buffer_size", given.buffer_size
            # The padding of short sequences counts too, so with memory it may fill far sooner.
            memory = settings.network_settings.memory
            is_early = memory and trainer.step < settings.max_steps
            is_short = needed >= left * (memory.sequence_length if memory and is_early else 1)
        elif isinstance(given, ReplaySettings):
            key = "buffer_init_steps" if given.buffer_init_steps else "batch_size"
            needed = getattr(given, key)
            is_short = needed >= settings.max_steps
        else:
            return None
        if not is_short:
            return None
        steps = f"max_steps is {settings.max_steps:,}"
        if trainer.first_step:
            steps += f", of which this resume has {left:,} left"
        return (
            f"'{trainer.name}' has a buffer that never fills: an update waits for a {key} of "
            f"{needed:,} steps, but {steps}. So it learns nothing. Raise max_steps to many times "
            f"{key}, or lower {key}."
        )


class Absence:
    """Finds that the run plays on only for behaviors that have stopped asking for decisions.

    While another still learns, a behavior may rest as long as it likes.

    Args:
        learns_from: Whether a team's play is learned from at present.
    """

    topic = "the absence"
    is_dead_end = False

    def __init__(
        self, trainer: TrainerView, *, learns_from: Callable[[TeamKey], bool], is_unity: bool
    ) -> None:
        self._trainer, self._learns_from, self._is_unity = trainer, learns_from, is_unity
        self._waited = self._longest_wait = 0

    def look(self, rollout: Rollout) -> None:
        if any(key.behavior == self._trainer.name for key in rollout.decisions):
            self._longest_wait, self._waited = max(self._longest_wait, self._waited), 0
        elif not any(map(self._learns_from, rollout.decisions)):
            self._waited += sum(rollout.decisions.values())

    def finding(self, *, is_over: bool) -> str | None:
        trainer = self._trainer
        if self._waited < max(PATIENCE, PATIENCE_FACTOR * self._longest_wait):
            return None
        remedy = (
            "Enable an agent with that Behavior Name again"
            if self._is_unity
            else "Bring one of its agents back into env.agents"
        )
        return (
            f"The run is waiting for '{trainer.name}', which stands at step {trainer.step} of "
            f"{trainer.settings.max_steps}, and has asked for no decision while others made "
            f"{self._waited:,}. {remedy}, or press Ctrl-C, which saves and exports every behavior."
        )


def never_appeared(
    expected: Collection[str], shown: Mapping[str, int], listed: Collection[str]
) -> dict[str, str]:
    """Returns a warning for each listed behavior that a finished Unity run has never seen.

    A file that lists more behaviors than the game has serves several games. If the game has one
    that is not listed, a name is misspelt, and the registry has said so.

    Args:
        shown: The decisions of each behavior that has appeared.
    """
    absent, decisions = sorted(set(expected) - shown.keys()), sum(shown.values())
    if len(absent) > len(shown) or decisions < FEWEST_STEPS or not shown.keys() <= set(listed):
        return {}
    return {
        name: f"'{name}' is in the configuration, but never asked for a decision, while others "
        f"made {decisions:,}. If it belongs to this scene, give its agents a Decision Requester "
        "or call RequestDecision, and set their Behavior Type to Default."
        for name in absent
    }
