"""Turns the episodes of training into scores of the policy as it would ship."""

import bisect
import math
from collections import defaultdict, deque
from typing import NamedTuple

import attrs
import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.experience.scores import FEWEST_SAMPLES, Score, Tally
from kerasrl.experience.trajectories import Episodes, first_beginning
from kerasrl.training.registry import BehaviorRegistry
from kerasrl.training.scoring.episode_queue import EpisodeQueue
from kerasrl.training.trainer import Trainer

COLLAPSE_ERRORS = 3
"""A fall of this many standard errors is taken for a worse policy, not for bad luck."""

# The latest episodes are those of this share of the steps, but no more than this many.
LATEST_SHARE, LATEST_SAMPLES = 0.05, 200


class Scored(NamedTuple):
    """`is_trained` is False for a score that was earned before the first update."""

    score: Score
    is_trained: bool


@attrs.define
class _Closed:
    end: int  # In `Episodes.beginnings`.
    is_trained: bool
    ended_since: Tally = attrs.Factory(Tally)


class Cohorts:
    """Scores the episodes that began between two summaries, once the last of them has ended.

    So long episodes count as much as short ones. The policy has learned on by then, and may have
    collapsed. If the episodes that have ended since are clearly worse, their mean is the score.
    """

    def __init__(self) -> None:
        self._closed: list[_Closed] = []
        self._tallies = [Tally()]  # The last is of the cohort that is still open.

    def add(self, results: Episodes, agents_per_game: int | None = None) -> None:
        """Takes results in the order in which they began."""
        cohorts = np.searchsorted([x.end for x in self._closed], results.beginnings, "right")
        for index in np.unique(cohorts).tolist():
            members = results[cohorts == index]
            self._tallies[index] += Tally.of(members, agents_per_game=agents_per_game)

    def note_ended(self, results: Episodes, agents_per_game: int | None = None) -> None:
        """Takes the same results, as soon as they end."""
        if self._closed:
            tally = Tally.of(results, agents_per_game=agents_per_game)
            for cohort in self._closed:
                cohort.ended_since += tally

    def close(self, end: int, *, is_trained: bool) -> None:
        """Episodes that begin from `end` on belong to the next cohort."""
        self._closed.append(_Closed(end, is_trained))
        self._tallies.append(Tally())

    def take_score(self, frontier: float, *, episodes: int) -> Scored | None:
        """Scores the latest cohort that ends by `frontier`, which says most of the present policy.

        Earlier ones only fill it up to `episodes` and to FEWEST_SAMPLES. If all are too few, they
        join the next.
        """

        def is_enough(tally: Tally) -> bool:
            return tally.episodes >= episodes and tally.samples >= FEWEST_SAMPLES

        count = bisect.bisect_right(self._closed, frontier, key=lambda cohort: cohort.end)
        if not count:
            return None
        tallies, closed = self._tallies[:count], self._closed[:count]
        del self._closed[:count], self._tallies[:count]
        total, latest = Tally(), None
        while tallies and not is_enough(total):
            tally, cohort = tallies.pop(), closed.pop()
            total, latest = total + tally, latest or (cohort if tally.episodes else None)
        if not (latest and is_enough(total)):
            self._tallies[0] += total
            return None
        counted = latest.ended_since if _has_collapsed(total, latest.ended_since) else total
        return Scored(counted.score(), latest.is_trained)


class _Part(NamedTuple):
    step: int
    tally: Tally
    decisions: int


@attrs.define
class Results:
    """One behavior's results on its present task.

    Attributes:
        first: Episodes that began before this are of another task.
        opening: The first FEWEST_SAMPLES.
    """

    first: int = 0
    cohorts: Cohorts = attrs.Factory(Cohorts)
    opening: Tally = attrs.Factory(Tally)
    _latest: deque[_Part] = attrs.Factory(deque)
    _latest_samples: int = 0

    def add(self, results: Episodes, step: int, agents_per_game: int | None) -> None:
        self.cohorts.add(results, agents_per_game)
        tally = Tally.of(results, agents_per_game=agents_per_game)
        if self.opening.samples < FEWEST_SAMPLES:
            self.opening += tally
        latest = self._latest
        latest.append(_Part(step, tally, int(results.lengths.sum())))
        self._latest_samples += tally.samples
        while (rest := self._latest_samples - latest[0].tally.samples) >= FEWEST_SAMPLES and (
            rest >= LATEST_SAMPLES or latest[0].step < (1 - LATEST_SHARE) * step
        ):
            self._latest_samples = rest
            latest.popleft()

    def latest_score(self) -> Score | None:
        return sum((x.tally for x in self._latest), Tally()).score() if self._latest else None

    def latest_length(self) -> float:
        """The mean length of the episodes behind `latest_score`. There must be one."""
        return sum(x.decisions for x in self._latest) / sum(x.tally.episodes for x in self._latest)


class Scorer:
    """Scores each behavior by the results that it is given. Its caller knows which are its own.

    Args:
        games: How many are played at once, if all agents of one are known to share their luck.
    """

    def __init__(self, registry: BehaviorRegistry, games: int | None = None) -> None:
        self.results: defaultdict[str, Results] = defaultdict(Results)
        self._registry, self._games = registry, games
        self._context = 0
        self._queues: dict[str, EpisodeQueue] = {}
        self._updates_played: dict[str, int] = {}  # Of the policy at the latest delivery.
        self._playing_as_shipped: set[str] = set()

    def begin_round(self, context: int) -> None:
        self._context = context

    def explored(self, behavior: str, results: Episodes) -> np.ndarray:
        """[E] True for the results that say nothing of the policy as it would ship.

        A plug-in may explore in every episode. So until one has not, all of them count.
        """
        if behavior not in self._playing_as_shipped and not results.explored.all():
            self._playing_as_shipped.add(behavior)
            so_far = self.results[behavior]
            if so_far.opening.episodes:
                self.results[behavior] = Results(so_far.first, opening=so_far.opening)
        return results.explored & (behavior in self._playing_as_shipped)

    def settle(self, behavior: str, delivery: Delivery) -> Episodes | None:
        """Call with every delivery. Returns the results that no earlier episode holds up."""
        self._updates_played[behavior] = self._registry.trainers[behavior].updates
        return self._queues.setdefault(behavior, EpisodeQueue(behavior)).add(delivery)

    def note_ended(self, behavior: str, results: Episodes) -> None:
        """Takes results as soon as they end."""
        if counted := self._counted(behavior, results):
            self.results[behavior].cohorts.note_ended(counted, self.agents_per_game(behavior))

    def note_settled(self, behavior: str, results: Episodes) -> None:
        """Takes the same results again, once `settle` has returned them."""
        if counted := self._counted(behavior, results):
            step = self._registry.trainers[behavior].step
            self.results[behavior].add(counted, step, self.agents_per_game(behavior))

    def start_anew(self, behavior: str) -> None:
        """The task has changed, so the episodes that have begun so far say nothing of it."""
        self.results[behavior] = Results(first_beginning(self._context + 1))

    def close_cohort(self, behavior: str) -> None:
        """Call at each summary. `take_score` has the score once its episodes have all ended."""
        end = first_beginning(self._context + 1)
        self.results[behavior].cohorts.close(end, is_trained=self.has_played_trained(behavior))

    def take_score(self, trainer: Trainer, *, is_over: bool = False) -> Scored | None:
        """A score that has become known. It rests on at least one episode an agent."""
        queue, cohorts = self._queues.get(trainer.name), self.results[trainer.name].cohorts
        if queue is None:
            return None
        if is_over or not trainer.is_training:
            # Nothing more can be waited for, so the episodes that began first stand for all.
            return cohorts.take_score(math.inf, episodes=max(queue.num_agents, queue.num_unsettled))
        if trainer.updates != self._updates_played[trainer.name]:
            return None  # That update may have ruined the policy, which only its play can show.
        return cohorts.take_score(queue.frontier, episodes=queue.num_agents)

    def has_played_trained(self, behavior: str) -> bool:
        return bool(self._updates_played.get(behavior))

    def num_agents(self, behavior: str) -> int:
        return self._queues[behavior].num_agents if behavior in self._queues else 0

    def agents_per_game(self, behavior: str) -> int | None:
        return self._games and math.ceil(self.num_agents(behavior) / self._games)

    def _counted(self, behavior: str, results: Episodes) -> Episodes:
        has_explored = self.explored(behavior, results)
        return results[~has_explored & (results.beginnings >= self.results[behavior].first)]


def _has_collapsed(total: Tally, since: Tally) -> bool:
    if since.samples < 2 or (total.finishers and not since.finishers):
        return False
    return total.score().is_clearly_above(since.score(), COLLAPSE_ERRORS)
