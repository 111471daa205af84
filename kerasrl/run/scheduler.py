"""Chooses the lessons and the opponents, from the results of play."""

import bisect
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from kerasrl.data.scores import DRAWN, LOST, WON, OutcomeTracker
from kerasrl.data.trajectories import Episodes
from kerasrl.rollout.requests import Rollout, RolloutRequest
from kerasrl.run.behaviors import BehaviorRegistry
from kerasrl.run.curriculum import Curriculum, LessonProgress
from kerasrl.run.scores.training import PATIENCE, Scorer
from kerasrl.run.self_play import Rating
from kerasrl.run.trainer import MIN_BUDGET, Trainer
from kerasrl.settings import Parameter
from kerasrl.store.status import TrainingStatus
from kerasrl.system.statistics import EXPLORING_REWARD, OUTCOMES, TIME_LIMIT, Aggregation

logger = logging.getLogger(__name__)

DECISIONS_PER_LESSON_TEST = 256
_REMEMBERED = 2**14  # An episode would have to outlast this many swaps to be forgotten.


class Conditions(NamedTuple):
    """The lessons and opponents under which a round is played."""

    lessons: Mapping[str, int]
    learning_team: int | None
    opponents: Mapping[str, Rating]


class ConditionLog:
    """Records each round's conditions, so a late result counts for its own lesson and opponent.

    A round's number travels with its request, rollouts and episodes, as their `context`.
    """

    def __init__(self) -> None:
        self._latest = 0
        self._firsts: list[int] = []  # The round in which each of the conditions came in.
        self._conditions: list[Conditions] = []

    def begin_round(self, now: Conditions) -> int:
        self._latest += 1
        if self._conditions[-1:] != [now]:
            self._firsts.append(self._latest)
            self._conditions.append(now)
            del self._firsts[:-_REMEMBERED], self._conditions[:-_REMEMBERED]
        return self._latest

    def find(self, number: int) -> Conditions | None:
        index = bisect.bisect_right(self._firsts, number)
        return self._conditions[index - 1] if index else None

    def split(self, episodes: Episodes) -> Iterator[tuple[Conditions, Episodes]]:
        """Groups results by how they began, each group in the order given.

        Those whose beginning is forgotten are left out.
        """
        rounds, round_of = np.unique(episodes.contexts, return_inverse=True)
        places = np.array([bisect.bisect_right(self._firsts, x) for x in rounds.tolist()], int)
        for place in np.unique(places[places > 0]).tolist():
            yield self._conditions[place - 1], episodes[places[round_of] == place]


class Scheduler:
    """Makes each round's request, and hands its results to the lessons, ratings and scores.

    Args:
        games: As for `Scorer`.

    Attributes:
        resets: How often a lesson or a team change has asked for every environment to be reset.
        scorer: Is handed each behavior's own results in the present lessons.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        registry: BehaviorRegistry,
        games: int | None = None,
    ) -> None:
        self.curriculum = Curriculum(parameters)
        self.resets = 0
        self.scorer = Scorer(registry, games)
        self._registry = registry
        self._self_play = registry.self_play
        self._condition_log = ConditionLog()
        self._outcome_tracker = OutcomeTracker()
        self._unseen_tags = {x.statistic for x in self.curriculum.all_criteria() if x.statistic}
        self._has_seen_an_end = False  # Most statistics are sent at the end of an episode.
        self._warned_of: set[tuple[str, str]] = set()

    def request(self, step_budgets: Mapping[str, int], decisions: int) -> RolloutRequest:
        """Begins a round, in the present lessons and against the present opponents."""
        return RolloutRequest(
            plans=dict(self._registry.plans),
            teams=self._registry.team_request(),
            parameters=self.curriculum.values,
            step_budgets=step_budgets,
            max_decisions=decisions,
            resets=self.resets,
            context=self.context(),
        )

    def context(self) -> int:
        """Begins a round, and returns its number."""
        context = self._condition_log.begin_round(self._conditions())
        self.scorer.begin_round(context)
        return context

    def limit_collect(self, decisions: int) -> int:
        """Shortens a collect, so that no lesson or opponent stays on much too long."""
        if not self.curriculum.is_complete:
            decisions = min(decisions, DECISIONS_PER_LESSON_TEST)
        limit = self._self_play.decisions_until_change()
        return decisions if limit is None else min(decisions, max(MIN_BUDGET, limit))

    def watch(self, rollout: Rollout) -> Rollout:
        """Hands out the results of play. Returns the rollout, less what nobody may learn from.

        A worker finishes its round under the request that it began with, so a rollout may come
        from an earlier lesson, or from a team whose turn has ended since.
        """
        trainers, self_play = self._registry.trainers, self._self_play
        played = self._condition_log.find(rollout.context)
        for trainer in trainers.values():
            for statistic in rollout.statistics:
                trainer.statistics.add(*statistic)
        self._unseen_tags.difference_update(statistic.tag for statistic in rollout.statistics)
        self._has_seen_an_end |= bool(rollout.episodes)
        if rollout.statistics and played and played.lessons == self.curriculum.lessons:
            self._record_statistics(rollout)
        for name, episodes in rollout.episodes.items():
            for began, results in self._own_results(name, episodes):
                self._report_and_rate(name, began, results, rollout)
            for results in self._present_results(name, episodes):
                self.scorer.note_ended(name, results)
        for name in trainers:
            if settled := self.scorer.settle(name, rollout):
                self._measure(name, settled)

        is_this_turn = played is not None and played.learning_team == self_play.learning_team
        resting = () if is_this_turn else self_play.leagues
        for key, entropy in rollout.entropies.items():
            if key.behavior not in resting and not self_play.is_opponent(key):
                trainers[key.behavior].statistics.add("Policy/Entropy", entropy)
        tables = {name: x for name, x in rollout.trajectories.items() if name not in resting}
        if is_this_turn:
            self_play.count({name: x.num_steps for name, x in tables.items()}, rollout.decisions)
        return attrs.evolve(rollout, trajectories=tables)

    def advance(self) -> list[str]:
        """Changes whatever is due to change. Returns the names of the lessons that were passed."""
        has_new_learner = self._self_play.advance()
        passed = [] if self.curriculum.is_complete else self.curriculum.advance(self._progress())
        criteria = (lesson.completion_criteria for lesson in passed)
        if has_new_learner or any(each and each.require_reset for each in criteria):
            self.resets += 1
        return [lesson.name for lesson in passed]

    def add_to_summary(self, trainer: Trainer) -> None:
        for name, number in self.curriculum.lessons.items():
            trainer.statistics.add(f"Environment/Lesson Number/{name}", number, Aggregation.LATEST)
        if league := self._self_play.leagues.get(trainer.name):
            trainer.statistics.add("Self-play/ELO", league.rating.elo, Aggregation.LATEST)
        self._warn_of_endless_lessons()

    def add_to_status(self, status: TrainingStatus) -> None:
        for name, number in self.curriculum.lessons.items():
            status.set(name, "lesson_num", number)
        for name, league in self._self_play.leagues.items():
            status.set(name, "elo", league.rating.elo)

    def save(self) -> dict[str, Any]:
        return {"curriculum": self.curriculum.save(), "self_play": self._self_play.save()}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.curriculum.restore(saved["curriculum"])
        self._self_play.restore(saved["self_play"])

    def _conditions(self) -> Conditions:
        self_play, lessons = self._self_play, dict(self.curriculum.lessons)
        return Conditions(lessons, self_play.learning_team, self_play.opponents())

    def _record_statistics(self, rollout: Rollout) -> None:
        """Gives statistics to the curriculum, once the earlier lesson's episodes have all ended."""
        for name in () if self.curriculum.is_complete else self._registry.trainers:
            tables = [
                each[~each.truncated & (each.lengths <= PATIENCE)]  # The others may never end.
                for key, each in rollout.under_way.items()
                if key.behavior == name
            ]
            tables += filter(None, [rollout.episodes.get(name)])
            began = (x for table in tables for x, _ in self._condition_log.split(table))
            if all(x.lessons == self.curriculum.lessons for x in began):
                for alias in self._aliases(name):
                    self.curriculum.record_statistics(alias, rollout.statistics)

    def _report_and_rate(
        self, name: str, began: Conditions, results: Episodes, rollout: Rollout
    ) -> None:
        """Reports episodes as they end, and rates each against the opponent that it began with."""
        trainer, leagues = self._registry.trainers[name], self._self_play.leagues
        explored, add = self.scorer.explored(name, results), trainer.statistics.add
        add(EXPLORING_REWARD, results.rewards[explored])
        add(TIME_LIMIT, results.truncated[~explored])
        trainer.take_episodes(results[~explored])
        if not (opponent := began.opponents.get(name)):
            return
        ended = Episodes.concatenate([x for key, x in rollout.episodes.items() if key in leagues])
        rivals = ended[ended.teams != began.learning_team]
        self._outcome_tracker.observe(results, rivals)
        outcomes = self._outcome_tracker.outcomes(results, rivals)
        counts = np.isfinite(outcomes) & ~explored
        for tag, outcome in zip(OUTCOMES, (WON, DRAWN, LOST), strict=True):
            add(tag, outcomes[counts] == outcome)
        # At a time limit the last reward decides nothing, as in ML-Agents. The returns do.
        is_decided = self._outcome_tracker.goes_by_returns | ~results.truncated
        for outcome in outcomes[counts & is_decided].tolist():
            leagues[name].add_result(opponent, outcome)

    def _measure(self, name: str, episodes: Episodes) -> None:
        """Gives episodes to the scorer and the curriculum, in the order in which they began."""
        for results in self._present_results(name, episodes):
            self.scorer.note_settled(name, results)
            if not self.curriculum.is_complete:
                marked = attrs.evolve(results, explored=self.scorer.explored(name, results))
                for alias in self._aliases(name):
                    self.curriculum.record_episodes(alias, marked)

    def _present_results(self, name: str, episodes: Episodes) -> Iterator[Episodes]:
        """Yields the behavior's own episodes that began in the present lessons."""
        for began, results in self._own_results(name, episodes):
            if began.lessons == self.curriculum.lessons:
                yield results

    def _own_results(self, name: str, episodes: Episodes) -> Iterator[tuple[Conditions, Episodes]]:
        """Yields the behavior's episodes by the conditions they began in, without opponents'."""
        for began, results in self._condition_log.split(episodes):
            if name in self._self_play.leagues:
                results = results[results.teams == began.learning_team]
            yield began, results

    def _aliases(self, behavior: str) -> set[str]:
        """Returns the names that a criterion may use: the game's, and the configuration's."""
        return {behavior, self._registry.config_name(behavior)}

    def _progress(self) -> dict[str, LessonProgress]:
        leagues = self._self_play.leagues
        return {
            alias: LessonProgress(
                progress=trainer.step / trainer.settings.max_steps,
                elo=leagues[name].rating.elo if name in leagues else None,
            )
            for name, trainer in self._registry.trainers.items()
            for alias in self._aliases(name)
        }

    def _warn_of_endless_lessons(self) -> None:
        """Warns of criteria that name a behavior, rating or statistic that the game lacks."""
        known = self._progress()
        rated = {alias for name in self._self_play.opponents() for alias in self._aliases(name)}
        for criteria in self.curriculum.all_criteria():
            if criteria.behavior not in known:
                shown = ", ".join(f"'{name}'" for name in sorted(known))
                problem = f"but the environment has shown only {shown}"
                self._warn_once("names the behavior", criteria.behavior, problem)
            elif criteria.measure == "elo" and criteria.behavior not in rated:
                problem = "which is rated only while it and another team learn with self_play"
                self._warn_once("measures the ELO of", criteria.behavior, problem)
        for criteria in self.curriculum.current_criteria().values():
            if self._has_seen_an_end and criteria.statistic in self._unseen_tags:
                problem = "which the environment has not sent so far"
                self._warn_once("measures the statistic", str(criteria.statistic), problem)

    def _warn_once(self, verb: str, name: str, problem: str) -> None:
        if (verb, name) not in self._warned_of:
            self._warned_of.add((verb, name))
            logger.warning(
                "A completion_criteria %s '%s', %s. Until that changes, its lesson cannot end.",
                verb,
                name,
                problem,
            )
