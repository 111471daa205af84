"""Turns the episodes of training, in the order in which they began, into scores.

The first episodes to end are the short ones, and in most games those are the lucky or the unlucky
ones. The first to begin are a fair sample. So a result is held until every episode that began
before it, in any worker, has one too.
"""

import bisect
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from kerasrl.data.scores import FEWEST_SAMPLES, Score, Tally
from kerasrl.data.trajectories import Episodes, first_beginning
from kerasrl.rollout.requests import Rollout
from kerasrl.run.behaviors import BehaviorRegistry
from kerasrl.run.trainer import Trainer

# An episode that holds up others counts as far as it has come, once it is longer than both:
PATIENCE = 5000  # decisions
PATIENCE_FACTOR = 4  # times the longest that has ended

IDLE_ROUNDS = 32
"""A worker's team is not waited for while each of the others plays this many rounds without it."""

COLLAPSE_ERRORS = 3
"""A fall of this many standard errors is taken for a worse policy, not for bad luck."""

# The latest episodes are those of this share of the steps, but no more than this many.
LATEST_SHARE, LATEST_SAMPLES = 0.05, 200


@attrs.define
class _TeamQueue:
    """The episodes of one team in one worker that are not yet handed out.

    Attributes:
        held: Results that wait, in parts, each with its earliest beginning.
        waited_for: The beginnings of the episodes under way,
        given_up: but for those that have been counted already.
        frontier: No result that is yet to come began before this.
        agents: How many were last seen playing.
        last_active: The latest round in which the team decided.
    """

    held: list[tuple[int, Episodes]] = attrs.Factory(list)
    waited_for: np.ndarray = attrs.Factory(lambda: np.empty(0, np.int64))
    given_up: np.ndarray = attrs.Factory(lambda: np.empty(0, np.int64))
    frontier: int = 0
    agents: int = 0
    last_active: int = 0

    def hold(self, results: Episodes) -> None:
        if len(results):
            self.held.append((int(results.beginnings.min()), results))

    def take_before(self, limit: int) -> Iterator[Episodes]:
        due = [part for first, part in self.held if first < limit]
        self.held = [(first, part) for first, part in self.held if first >= limit]
        for part in due:
            is_early = part.beginnings < limit
            self.hold(part[~is_early])
            yield part[is_early]


class EpisodeQueue:
    """Hands out a behavior's episodes in the order in which they began. `add` takes every rollout.

    Attributes:
        frontier: The episodes that began before this have all been handed out, or are lost.
    """

    def __init__(self, behavior: str) -> None:
        self.frontier = 0
        self._behavior = behavior
        self._queues: dict[tuple[int, int], _TeamQueue] = {}  # By worker and team.
        self._longest = 0
        self._rounds = 0

    @property
    def num_agents(self) -> int:
        return sum(queue.agents for queue in self._active())

    @property
    def num_unsettled(self) -> int:
        """How many episodes are under way, or held."""
        held = (len(part) for queue in self._queues.values() for _, part in queue.held)
        return sum(held) + sum(len(queue.waited_for) for queue in self._active())

    def add(self, rollout: Rollout) -> Episodes | None:
        """Returns the results whose turn has come, earliest first."""
        worker, ended = rollout.worker_id, rollout.episodes.get(self._behavior)
        under_way = {
            key.team: episodes
            for key, episodes in rollout.under_way.items()
            if key.behavior == self._behavior
        }
        deciding = {key.team for key in rollout.decisions if key.behavior == self._behavior}
        self._rounds += bool(deciding)
        teams = {*under_way, *(team for owner, team in self._queues if owner == worker)}
        if ended:
            teams.update(ended.teams.tolist())
            self._longest = max(self._longest, int(ended.lengths.max()))
        for team in sorted(teams):
            queue = self._queues.setdefault((worker, team), _TeamQueue())
            if team in deciding:
                queue.last_active = self._rounds
            results = ended[ended.teams == team] if ended else None
            self._update(queue, results, under_way.get(team), rollout.context)
        return self._release()

    def _update(
        self, queue: _TeamQueue, ended: Episodes | None, under_way: Episodes | None, context: int
    ) -> None:
        none = np.empty(0, np.int64)
        playing = under_way.beginnings if under_way else none
        known = np.concatenate((playing, ended.beginnings if ended else none))
        if len(lost := queue.waited_for[~np.isin(queue.waited_for, known)]):
            # A reset or a restart cut these off. What overtook them is the short part of a sample.
            earlier, queue.held = list(queue.take_before(lost.min())), []
            for part in earlier:
                queue.hold(part)
        if ended:
            queue.hold(ended[~np.isin(ended.beginnings, queue.given_up)])

        is_given_up = np.isin(playing, queue.given_up)
        if under_way and any(other.held for other in self._queues.values()):
            patience = max(PATIENCE, PATIENCE_FACTOR * self._longest)
            is_overdue = (under_way.truncated | (under_way.lengths > patience)) & ~is_given_up
            if is_overdue.any():
                queue.hold(under_way[is_overdue])
                is_given_up |= is_overdue
        queue.waited_for, queue.given_up = playing[~is_given_up], playing[is_given_up]
        queue.agents = len(queue.waited_for) or queue.agents
        queue.frontier = int(queue.waited_for.min(initial=first_beginning(context + 1)))

    def _release(self) -> Episodes | None:
        self.frontier = min((queue.frontier for queue in self._active()), default=0)
        # Workers number alike. Their ties go by worker, which has nothing to do with length.
        queues = [self._queues[key] for key in sorted(self._queues)]
        parts = [part for queue in queues for part in queue.take_before(self.frontier)]
        if not parts:
            return None
        results = Episodes.concatenate(parts)
        return results[results.beginnings.argsort(kind="stable")]

    def _active(self) -> list[_TeamQueue]:
        since = self._rounds - IDLE_ROUNDS * len(self._queues)
        return [queue for queue in self._queues.values() if queue.last_active >= since]


class Scored(NamedTuple):
    """A window's score. `is_trained` is False if it was earned before the first update."""

    score: Score
    is_trained: bool


@attrs.define
class _ClosedWindow:
    end: int  # In `Episodes.beginnings`.
    is_trained: bool
    ended_since: Tally = attrs.Factory(Tally)


class ScoreWindows:
    """Scores the episodes that began between two summaries, once the last of them has ended.

    So long episodes count as much as short ones. The policy has learned on by then, and may have
    collapsed. If the episodes that have ended since are clearly worse, their mean is the score.
    """

    def __init__(self) -> None:
        self._closed: list[_ClosedWindow] = []
        self._tallies = [Tally()]  # The last is of the window that is still open.

    def add(self, results: Episodes, agents_per_game: int | None = None) -> None:
        """Takes results in the order in which they began."""
        windows = np.searchsorted([x.end for x in self._closed], results.beginnings, "right")
        for index in np.unique(windows).tolist():
            members = results[windows == index]
            self._tallies[index] += Tally.of(members, agents_per_game=agents_per_game)

    def note_ended(self, results: Episodes, agents_per_game: int | None = None) -> None:
        """Takes the same results, as soon as they end."""
        if self._closed:
            tally = Tally.of(results, agents_per_game=agents_per_game)
            for window in self._closed:
                window.ended_since += tally

    def close(self, end: int, *, is_trained: bool) -> None:
        """Closes the open window. Episodes that begin from `end` on belong to the next."""
        self._closed.append(_ClosedWindow(end, is_trained))
        self._tallies.append(Tally())

    def take_score(self, frontier: float, *, episodes: int) -> Scored | None:
        """Scores the latest window that ends by `frontier`, which says most of the present policy.

        Earlier ones only fill it up to `episodes` and to FEWEST_SAMPLES. If all are too few, they
        join the next.
        """

        def is_enough(tally: Tally) -> bool:
            return tally.episodes >= episodes and tally.samples >= FEWEST_SAMPLES

        count = bisect.bisect_right(self._closed, frontier, key=lambda window: window.end)
        if not count:
            return None
        tallies, closed = self._tallies[:count], self._closed[:count]
        del self._closed[:count], self._tallies[:count]
        total, latest = Tally(), None
        while tallies and not is_enough(total):
            tally, window = tallies.pop(), closed.pop()
            total, latest = total + tally, latest or (window if tally.episodes else None)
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
    windows: ScoreWindows = attrs.Factory(ScoreWindows)
    opening: Tally = attrs.Factory(Tally)
    _latest: deque[_Part] = attrs.Factory(deque)
    _latest_samples: int = 0

    def add(self, results: Episodes, step: int, agents_per_game: int | None) -> None:
        self.windows.add(results, agents_per_game)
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
        """Returns the mean length of the episodes behind `latest_score`. There must be one."""
        return sum(x.decisions for x in self._latest) / sum(x.tally.episodes for x in self._latest)


class Scorer:
    """Scores each behavior in training. The caller gives it only that behavior's own results.

    Args:
        games: How many are played at once, if all agents of one are known to share their luck.
    """

    def __init__(self, registry: BehaviorRegistry, games: int | None = None) -> None:
        self.results: defaultdict[str, Results] = defaultdict(Results)
        self._registry, self._games = registry, games
        self._context = 0
        self._queues: dict[str, EpisodeQueue] = {}
        self._updates_played: dict[str, int] = {}  # Of the policy at the latest rollout.
        self._playing_as_shipped: set[str] = set()

    def begin_round(self, context: int) -> None:
        self._context = context

    def explored(self, behavior: str, results: Episodes) -> np.ndarray:
        """Returns a mask, [E], of the results that say nothing of the policy as it would ship.

        A plug-in may explore in every episode. So until one has not, all of them count.
        """
        if behavior not in self._playing_as_shipped and not results.explored.all():
            self._playing_as_shipped.add(behavior)
            so_far = self.results[behavior]
            if so_far.opening.episodes:
                self.results[behavior] = Results(so_far.first, opening=so_far.opening)
        return results.explored & (behavior in self._playing_as_shipped)

    def settle(self, behavior: str, rollout: Rollout) -> Episodes | None:
        """Returns the results that no earlier episode holds up. Call it with every rollout."""
        self._updates_played[behavior] = self._registry.trainers[behavior].updates
        return self._queues.setdefault(behavior, EpisodeQueue(behavior)).add(rollout)

    def note_ended(self, behavior: str, results: Episodes) -> None:
        """Takes results as soon as they end."""
        if counted := self._counted(behavior, results):
            self.results[behavior].windows.note_ended(counted, self.agents_per_game(behavior))

    def note_settled(self, behavior: str, results: Episodes) -> None:
        """Takes the same results again, once `settle` has returned them."""
        if counted := self._counted(behavior, results):
            step = self._registry.trainers[behavior].step
            self.results[behavior].add(counted, step, self.agents_per_game(behavior))

    def start_anew(self, behavior: str) -> None:
        """Drops the episodes that have begun so far, as they are of another task."""
        self.results[behavior] = Results(first_beginning(self._context + 1))

    def close_window(self, behavior: str) -> None:
        """Closes a window at a summary. `take_score` has its score once its episodes have ended."""
        end = first_beginning(self._context + 1)
        self.results[behavior].windows.close(end, is_trained=self.has_played_trained(behavior))

    def take_score(self, trainer: Trainer, *, is_over: bool = False) -> Scored | None:
        """Returns a score that has become known. It rests on at least one episode an agent."""
        queue, windows = self._queues.get(trainer.name), self.results[trainer.name].windows
        if queue is None:
            return None
        if is_over or not trainer.is_training:
            # Nothing more can be waited for, so the episodes that began first stand for all.
            return windows.take_score(math.inf, episodes=max(queue.num_agents, queue.num_unsettled))
        if trainer.updates != self._updates_played[trainer.name]:
            return None  # That update may have ruined the policy, which only its play can show.
        return windows.take_score(queue.frontier, episodes=queue.num_agents)

    def has_played(self, behavior: str) -> bool:
        return behavior in self._queues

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
