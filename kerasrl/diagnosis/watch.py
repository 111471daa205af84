"""Gives each behavior its checks, and shows them the run."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

from kerasrl.acting.orders import Delivery
from kerasrl.checkpoints.store import CheckpointStore, SavedRun
from kerasrl.demos import Demonstrations
from kerasrl.diagnosis.absence import Absence, never_appeared
from kerasrl.diagnosis.checks import Check, Progress, Subject
from kerasrl.diagnosis.collapse import Collapse
from kerasrl.diagnosis.configuration import UnfilledBuffer, deterministic_learning
from kerasrl.diagnosis.episodes import EndlessEpisodes
from kerasrl.diagnosis.findings import Findings
from kerasrl.diagnosis.introductions import introduce, require_senses_and_actions
from kerasrl.diagnosis.readings import ConstantReadings, HugeReadings
from kerasrl.diagnosis.rewards import GroupReward, HugeRewards, NoReward
from kerasrl.settings import RunSettings
from kerasrl.settings.env_kinds import find_kind
from kerasrl.spaces.specs import BehaviorSpec, TeamKey

logger = logging.getLogger(__name__)


class Diagnosis:
    """Only behaviors that learn are checked, and only on what this process has seen.

    So a mistake that was mended before a resume is forgotten. The scores that tell a collapse
    are the exception, and are saved.

    Args:
        unfinished: Saved behaviors with steps left to train.
        is_opponent: Whether a team plays a snapshot at present.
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
    ) -> None:
        self._settings, self._findings, self._store = settings, findings, store
        self._is_opponent = is_opponent
        self._is_unity = find_kind(settings.env_settings.env_path).exports_for_unity
        self._expected = {*unfinished, *(settings.behaviors.keys() - saved.behaviors.keys())}
        self._saved_scores: dict[str, Any] = dict(saved.run_state.get("diagnosis", {}))
        self._introduced: set[TeamKey] = set()
        self._teams: set[TeamKey] = set()
        self._decisions: Counter[str] = Counter()
        self._trainers: dict[str, Progress] = {}
        self._checks: dict[str, list[Check]] = {}
        self._collapses: dict[str, Collapse] = {}

    def meet(self, delivery: Delivery) -> None:
        """Call before new teams get their trainers. Raises ConfigError for one that cannot."""
        self._findings.end_silence()
        games = self._settings.env_settings.num_envs
        for key in sorted(delivery.new_teams.keys() - self._introduced):
            spec, agents = delivery.new_teams[key], delivery.new_agents[key]
            logger.info("%s", introduce(key, spec, agents=agents, games=games))
            require_senses_and_actions(key.behavior, spec)
            self._introduced.add(key)
            self._teams.add(key)

    def add_learner(
        self, trainer: Progress, spec: BehaviorSpec, demonstrations: Mapping[str, Demonstrations]
    ) -> None:
        """`spec` is the policy's, and `demonstrations` are those that it learns from, by path."""
        name, settings = trainer.name, trainer.settings
        if not trainer.is_training:
            return
        subject = Subject(name, spec, settings, self._is_unity and spec.target.is_unity)
        self._trainers[name] = trainer
        self._findings.update(name, "deterministic", deterministic_learning(subject))
        for path, recorded in demonstrations.items():
            self._findings.update(name, f"the demonstration {path}", recorded.idleness)
        if settings.algorithm.is_offline:
            readings = HugeReadings(subject)
            for recorded in demonstrations.values():
                readings.look_at(recorded.trajectories.rows.observations)
            self._findings.update(name, readings.topic, readings.finding(is_over=True))
            return
        parameters = self._settings.environment_parameters.values()
        self._collapses[name] = self._watch_for_collapse(trainer)
        self._checks[name] = [
            NoReward(subject),
            HugeRewards(subject),
            GroupReward(subject),
            HugeReadings(subject),
            ConstantReadings(subject, has_lessons=any(len(x.curriculum) > 1 for x in parameters)),
            EndlessEpisodes(subject),
            UnfilledBuffer(trainer),
            Absence(trainer, learns_from=self._learns_from, is_unity=subject.is_unity),
            self._collapses[name],
        ]
        self._report(name, is_over=False)

    def look(self, delivery: Delivery) -> None:
        """Call with each delivery, before it is learned from."""
        if delivery.editor_stopped:  # The scene may be another at the next Play.
            self._introduced.clear()
        for key, count in delivery.decisions.items():
            self._decisions[key.behavior] += count
        for name, checks in self._checks.items():
            is_training = self._trainers[name].is_training
            for check in checks if is_training else ():
                check.look(delivery)
            self._report(name, is_over=not is_training)

    def add_score(self, behavior: str, reward: float | None) -> None:
        if reward is not None and behavior in self._collapses:
            self._collapses[behavior].add_score(reward)

    def start_anew(self, behavior: str | None = None) -> None:
        """The task has changed, for one behavior or all."""
        for name in [name for name in self._saved_scores if behavior in (None, name)]:
            del self._saved_scores[name]
        for name, collapse in self._collapses.items():
            if behavior in (None, name):
                collapse.start_anew()

    def save(self) -> dict[str, Any]:
        scores = {name: collapse.save() for name, collapse in self._collapses.items()}
        return {"diagnosis": self._saved_scores | scores}

    def close(self) -> None:
        """Call after the last save, so that a finding names a checkpoint which is left."""
        for name in self._checks:
            self._report(name, is_over=True)
        if self._is_unity and self._trainers:
            shown = {key.behavior: self._decisions[key.behavior] for key in self._teams}
            absent = never_appeared(self._expected, shown, self._settings.behaviors)
            for name, text in absent.items():
                self._findings.update(name, Absence.topic, text)

    def _report(self, name: str, *, is_over: bool) -> None:
        for check in self._checks[name]:
            self._findings.update(name, check.topic, check.finding(is_over=is_over))

    def _watch_for_collapse(self, trainer: Progress) -> Collapse:
        name, settings = trainer.name, trainer.settings
        source = settings.init_path or self._settings.checkpoint_settings.initialize_from
        collapse = Collapse(
            trainer,
            best_step=lambda: best.step if (best := self._store.best(name)) else None,
            go_back=self._findings.go_back,
            has_opponents=lambda: bool(settings.self_play) or self._has_learning_rival(name),
            is_pretrained=bool(source or trainer.first_step),
        )
        if name in self._saved_scores:
            collapse.restore(self._saved_scores[name])
        return collapse

    def _has_learning_rival(self, name: str) -> bool:
        """Whether another behavior learns on another team."""
        own = {key.team for key in self._teams if key.behavior == name}
        return any(key.team not in own and key.behavior in self._trainers for key in self._teams)

    def _learns_from(self, key: TeamKey) -> bool:
        trainer = self._trainers.get(key.behavior)
        return trainer is not None and trainer.is_training and not self._is_opponent(key)
