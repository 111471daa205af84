"""Chooses the lessons and the opponents, from the results of play."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.experience.statistics import Aggregation
from kerasrl.experience.trajectories import Episodes
from kerasrl.reporting.status import TrainingStatus
from kerasrl.settings import Parameter
from kerasrl.training.contexts import Conditions, Contexts
from kerasrl.training.curriculum import Curriculum, Standing
from kerasrl.training.league import rate
from kerasrl.training.roster import Roster
from kerasrl.training.trainer import MIN_BUDGET, Trainer

logger = logging.getLogger(__name__)

DECISIONS_PER_LESSON_TEST = 256


class Coach:
    """Joins the curriculum and self-play to the trainers.

    Attributes:
        resets: How often either has asked for every environment to be reset.
    """

    def __init__(self, parameters: Mapping[str, Parameter], roster: Roster) -> None:
        self.curriculum = Curriculum(parameters)
        self.resets = 0
        self._roster = roster
        self._self_play = roster.self_play
        self._contexts = Contexts()
        self._has_checked_names = False

    def context(self) -> int:
        """The number of the conditions under which episodes begin now."""
        self_play, lessons = self._self_play, dict(self.curriculum.lessons)
        return self._contexts.number(
            Conditions(lessons, self_play.learning_team, self_play.opponents())
        )

    def limit_collect(self, decisions: int) -> int:
        """Shortens a collect, so that no lesson or opponent stays on much too long."""
        if not self.curriculum.is_complete:
            decisions = min(decisions, DECISIONS_PER_LESSON_TEST)
        until_swap = self._self_play.decisions_until_swap()
        return decisions if until_swap is None else min(decisions, max(MIN_BUDGET, until_swap))

    def watch(self, delivery: Delivery) -> None:
        """Gives each trainer and the curriculum their results. Ghosts' results are nobody's."""
        trainers, self_play = self._roster.trainers, self._self_play
        self.curriculum.record_statistics(delivery.statistics)
        for trainer in trainers.values():
            for statistic in delivery.statistics:
                trainer.statistics.add(*statistic)
        for key, entropy in delivery.entropies.items():
            if not self_play.is_ghost(key):
                trainers[key.behavior].statistics.add("Policy/Entropy", entropy)
        for name, episodes in delivery.episodes.items():
            if name in self_play.leagues:
                episodes = episodes[episodes.teams == self_play.learning_team]
            trainers[name].take_episodes(episodes)
            if name in self_play.leagues or not self.curriculum.is_complete:
                self._judge(name, episodes)
        steps = {name: table.num_steps for name, table in delivery.trajectories.items()}
        self_play.count(steps, delivery.decisions)

    def advance(self) -> bool:
        """Changes whatever is due to change. Tells whether a lesson was passed."""
        has_new_learner = self._self_play.advance()
        met = [] if self.curriculum.is_complete else self.curriculum.advance(self._standings())
        if has_new_learner or any(criteria.require_reset for criteria in met):
            self.resets += 1
        return bool(met)

    def add_to_summary(self, trainer: Trainer) -> None:
        for name, number in self.curriculum.lessons.items():
            trainer.statistics.add(f"Environment/Lesson Number/{name}", number, Aggregation.LATEST)
        if league := self._self_play.leagues.get(trainer.name):
            trainer.statistics.add("Self-play/ELO", league.latest.elo, Aggregation.LATEST)
        if not self._has_checked_names:
            self._has_checked_names = True
            self._warn_of_absent_behaviors()

    def add_to_status(self, status: TrainingStatus) -> None:
        for name, number in self.curriculum.lessons.items():
            status.set(name, "lesson_num", number)
        for name, league in self._self_play.leagues.items():
            status.set(name, "elo", league.latest.elo)

    def save(self) -> dict[str, Any]:
        return {"curriculum": self.curriculum.save(), "self_play": self._self_play.save()}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.curriculum.restore(saved["curriculum"])
        self._self_play.restore(saved["self_play"])

    def _judge(self, name: str, episodes: Episodes) -> None:
        """Counts each result toward the lesson, and against the opponent, that it began with."""
        for began, results in self._contexts.split(episodes):
            if began.lessons == self.curriculum.lessons:
                self.curriculum.record_episodes(self._roster.config_name(name), results)
            if name in began.opponents and began.learning_team == self._self_play.learning_team:
                decided = results.last_rewards[results.ended_group & ~results.truncated]
                for outcome in ((np.sign(decided) + 1) / 2).tolist():
                    rate(self._self_play.leagues[name].latest, began.opponents[name], outcome)

    def _standings(self) -> dict[str, Standing]:
        leagues = self._self_play.leagues
        return {
            self._roster.config_name(name): Standing(
                progress=trainer.step / trainer.settings.max_steps,
                elo=leagues[name].latest.elo if name in leagues else None,
            )
            for name, trainer in self._roster.trainers.items()
        }

    def _warn_of_absent_behaviors(self) -> None:
        known = {self._roster.config_name(name) for name in self._roster.trainers}
        for name in sorted({each.behavior for each in self.curriculum.all_criteria()} - known):
            logger.warning(
                "A completion_criteria names the behavior '%s', but the environment has shown "
                "only %s. That lesson cannot end until it appears.",
                name,
                ", ".join(f"'{other}'" for other in sorted(known)),
            )
