"""Gives each behavior its checks, and shows them the run."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from kerasrl.data.scores import ScoreHistory
from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.demos import Demonstrations
from kerasrl.envs.kinds import find_kind
from kerasrl.rollout.requests import Rollout
from kerasrl.run.diagnosis import setup
from kerasrl.run.diagnosis.findings import Check, Findings, Subject, TrainerView
from kerasrl.run.diagnosis.progress import Collapse, EndlessEpisodes, Stall
from kerasrl.run.diagnosis.signals import (
    BlindRays,
    ConstantReadings,
    GroupReward,
    HugeReadings,
    HugeRewards,
    NoReward,
)
from kerasrl.settings import RunSettings
from kerasrl.store.saves import CheckpointStore, SavedRun

logger = logging.getLogger(__name__)


class Diagnosis:
    """Runs the checks of every behavior that learns.

    Most checks start anew with each Play and each change of the game, so a mended mistake is
    forgotten.

    Args:
        unfinished: Saved behaviors with steps left to train.
        is_opponent: Whether a team plays a snapshot at present.
        history: Gives a behavior's scores, in an object that stays the same.
    """

    def __init__(
        self,
        settings: RunSettings,
        findings: Findings,
        store: CheckpointStore,
        saved: SavedRun,
        *,
        unfinished: Collection[str] = (),
        is_opponent: Callable[[TeamKey], bool],
        history: Callable[[str], ScoreHistory],
    ) -> None:
        self._settings, self._findings, self._store = settings, findings, store
        self._is_opponent, self._history = is_opponent, history
        self._is_unity = find_kind(settings.env_settings.env_path).exports_for_unity
        self._expected = {*unfinished, *(settings.behaviors.keys() - saved.behaviors.keys())}
        self._introduced: set[TeamKey] = set()
        self._teams: set[TeamKey] = set()
        self._decisions: Counter[str] = Counter()
        self._trainers: dict[str, TrainerView] = {}
        self._checks: dict[str, list[Check]] = {}
        self._stopped: set[str] = set()  # The behaviors that have not played since a Stop.
        self._subjects: dict[str, Subject] = {}
        self._play_checks: dict[str, list[Check]] = {}  # They start anew with each game.
        self._connections: dict[str, list[int]] = {}  # by behavior: its steps then

    def meet(self, rollout: Rollout) -> None:
        """Introduces new teams. Raises ConfigError for one that cannot be given a trainer."""
        self._findings.end_silence()
        games = self._settings.env_settings.num_envs
        if self._is_unity and not self._introduced:
            self._check_num_areas(rollout)
        for key in sorted(rollout.new_teams.keys() - self._introduced):
            spec, agents = rollout.new_teams[key], rollout.new_agents[key]
            logger.info("%s", setup.introduce(key, spec, agents=agents, games=games))
            setup.require_senses_and_actions(key.behavior, spec)
            self._introduced.add(key)
            self._teams.add(key)

    def add_learner(
        self, trainer: TrainerView, spec: BehaviorSpec, demonstrations: Mapping[str, Demonstrations]
    ) -> None:
        """Starts to check a behavior, and the demonstrations that it learns from, by path."""
        name, settings = trainer.name, trainer.settings
        if not trainer.is_training:
            return
        subject = Subject(name, spec, settings, self._is_unity and spec.target.is_unity)
        self._trainers[name] = trainer
        self._findings.update(name, "deterministic", setup.deterministic_learning(subject))
        for path, recorded in demonstrations.items():
            self._findings.update(name, f"the demonstration {path}", recorded.idleness)
        if settings.algorithm.is_offline:
            readings = HugeReadings(subject)
            for recorded in demonstrations.values():
                readings.look_at(recorded.trajectories.rows.observations)
            self._findings.update(name, readings.topic, readings.finding(is_over=True))
            return
        self._subjects[name] = subject
        self._connections[name] = [trainer.first_step] if trainer.first_step else []
        source = settings.init_path or self._settings.checkpoint_settings.initialize_from
        self._checks[name] = [
            setup.UnfilledBuffer(trainer),
            setup.Absence(trainer, learns_from=self._learns_from, is_unity=subject.is_unity),
            Collapse(
                trainer,
                self._history(name),
                best_step=lambda: best.step if (best := self._store.best(name)) else None,
                go_back=self._findings.go_back,
                has_rivals=lambda: self.has_rivals(name),
                connections=self._connections[name],
                is_pretrained=bool(source or trainer.first_step),
            ),
        ]
        self.adapt(name)
        self._report(name, is_over=False)

    def adapt(self, name: str) -> None:
        """Starts the checks of play anew, since the behavior's game has changed, or may have."""
        if not (subject := self._subjects.get(name)):
            return
        parameters = self._settings.environment_parameters.values()
        has_lessons = any(len(x.curriculum) > 1 for x in parameters)
        trainer = self._trainers[name]
        self._play_checks[name] = [
            NoReward(subject),
            HugeRewards(subject),
            GroupReward(subject),
            HugeReadings(subject),
            ConstantReadings(subject, has_lessons=has_lessons),
            BlindRays(subject, has_lessons=has_lessons),
            EndlessEpisodes(subject),
            Stall(subject, trainer, self._history(name), lambda: self.has_rivals(name)),
        ]
        for check in self._play_checks[name]:
            self._findings.forget(name, check.topic)
        self._stopped.discard(name)

    def look(self, rollout: Rollout) -> None:
        """Shows a rollout to the checks. Call it before the rollout is learned from."""
        if rollout.editor_stopped:  # The scene may be another at the next Play.
            self._introduced.clear()
            self._stopped = set(self._checks)
        for key, count in rollout.decisions.items():
            self._decisions[key.behavior] += count
        for name, checks in self._checks.items():
            trainer = self._trainers[name]
            if name in self._stopped and name in rollout.trajectories:
                self._connections[name].append(trainer.step)
                self.adapt(name)
            for check in checks + self._play_checks[name] if trainer.is_training else ():
                check.look(rollout)
            self._report(name, is_over=not trainer.is_training)

    def has_rivals(self, name: str) -> bool:
        """Whether the behavior plays against its own snapshots, or another that learns."""
        own = {key.team for key in self._teams if key.behavior == name}
        rivals = (key.team not in own and key.behavior in self._trainers for key in self._teams)
        return any(rivals) or (
            name in self._trainers and bool(self._trainers[name].settings.self_play)
        )

    def close(self) -> None:
        """Takes the final findings. Call it after the last save, whose checkpoints they name."""
        for name in self._checks:
            self._report(name, is_over=True)
        if self._is_unity and self._trainers:
            shown = {key.behavior: self._decisions[key.behavior] for key in self._teams}
            absent = setup.never_appeared(self._expected, shown, self._settings.behaviors)
            for name, text in absent.items():
                self._findings.update(name, setup.Absence.topic, text)

    def _report(self, name: str, *, is_over: bool) -> None:
        for check in self._checks[name] + self._play_checks[name]:
            text = check.finding(is_over=is_over)
            self._findings.update(name, check.topic, text, is_dead_end=check.is_dead_end)

    def _check_num_areas(self, rollout: Rollout) -> None:
        key, spec = next(iter(rollout.new_teams.items()))
        text = setup.ignored_num_areas(
            self._settings.env_settings.num_areas,
            agents=sum(rollout.new_agents.values()),
            package=spec.package_version,
        )
        self._findings.update(key.behavior, "--num-areas", text)

    def _learns_from(self, key: TeamKey) -> bool:
        trainer = self._trainers.get(key.behavior)
        return trainer is not None and trainer.is_training and not self._is_opponent(key)
