"""Tells when `auto` is stuck, and then searches for something new."""

import functools
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.data.returns import RunningReturns
from kerasrl.data.specs import SensorSpec
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.auto.update import ActorCritic, Schedule
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.variables import State, named_variables
from kerasrl.rollout.requests import Weights

DEVIATION, ENTROPY_SHARE = 0.3, 0.3
"""The searcher's entropy targets."""
CHECK_STEPS = 3000
EARNING_SHARE = 0.2  # of the episodes
_JUDGED_EPISODES = 20
FLAT_SHARE = 0.9  # of the steps have the same reward
PATIENCE = 4  # checks without a new best
FREE_STEPS, SEARCH_SHARE = 60_000, 0.3
"""A game that is solved can look stuck, so a long search gets only a share of the steps."""

_PROJECTIONS, _CELLS = 7, 2**15 - 1
_MOST_READINGS = 1024
_OPEN_EPISODES = 4096


class Search:
    """Trains a copy of a stuck agent to seek novelty. The copy then plays the exploring episodes.

    Only the copy is paid for novelty. The policy learns from its steps, by the game's rewards.

    Attributes:
        weights: The copy's, or None while there is no search.
    """

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        make_searcher: Callable[[], ActorCritic],
        *,
        gamma: float,
        strength: float,
    ) -> None:
        self.detector, self.novelty = StuckDetector(gamma), Novelty(sensors)
        self.weights: Weights | None = None
        self._searcher, self._strength = functools.cache(make_searcher), strength

    @property
    def is_due(self) -> bool:
        return self.detector.progress.is_stuck and self._strength > 0

    def start_anew(self) -> None:
        self.detector.start_anew()
        self.novelty.forget()

    def train(
        self,
        agent: ActorCritic,
        schedule: Schedule,
        run: Callable[[ActorCritic, Schedule], object],
        *,
        version: int,
    ) -> None:
        """Has `run` update the copy, with wider targets. A search begins at `agent`'s weights."""
        searcher = self._searcher()
        if self.weights is None:
            searcher.copy_from(agent)
        searcher.policy.preprocessor.set_weights(agent.policy.preprocessor.get_weights())
        wide = schedule._replace(actor_learns=1, deviation=DEVIATION, entropy_share=ENTROPY_SHARE)
        run(searcher, wide.as_float32())
        variables = named_variables(searcher.policy.body, "policy/body")
        variables |= named_variables(searcher.policy.head, "policy/head")
        self.weights = Weights({key: x.numpy() for key, x in variables.items()}, version)

    def bonuses(self, rows: np.ndarray) -> np.ndarray:
        """Returns centered bonuses. Uncentered, mere survival would overflow the critics' bins."""
        bonuses = self.novelty.bonuses(rows)
        return self._strength * (bonuses - bonuses.mean())


@attrs.define
class SearchProgress:
    """What `StuckDetector` knows of the present task. It is saved as it is."""

    is_stuck: bool = False
    steps: int = 0
    searched_steps: int = 0
    best_reward: float | None = None  # per step
    level_checks: int = 0


class StuckDetector:
    """Tells when a policy earns nothing, and its rewards are flat or have stopped rising.

    An episode earns if its rewards add up to a gain, or if it ends and so escapes a steady cost.
    """

    def __init__(self, gamma: float) -> None:
        self.progress = SearchProgress()
        self._horizon = gamma / max(1 - gamma, 1e-3)
        self._totals = RunningReturns(1.0)
        self._recent: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._gains: deque[bool] = deque(maxlen=_JUDGED_EPISODES)  # of whole episodes

    def start_anew(self) -> None:
        self.progress, self._recent = SearchProgress(), []
        self._gains.clear()

    def update(self, table: Trajectories, rewards: np.ndarray) -> None:
        progress, segments = self.progress, table.segments
        is_searched = segments.explored & progress.is_stuck
        totals = self._totals.advance(table, rewards)[table.final_rows]
        self._gains.extend(totals[(segments.terminated | segments.truncated) & ~is_searched] > 0)
        is_own = table.is_step & ~table.per_row(is_searched)
        columns = table.per_row(segments.episodes), rewards, table.terminates
        self._recent.append((columns[0][is_own], columns[1][is_own], columns[2][is_own]))
        checks = progress.steps // CHECK_STEPS
        progress.steps += table.num_steps
        progress.searched_steps += table.num_steps * progress.is_stuck
        if progress.steps // CHECK_STEPS > checks:
            recent, self._recent = zip(*self._recent, strict=True), []
            self._check(*map(np.concatenate, recent))

    def _check(self, episodes: np.ndarray, rewards: np.ndarray, ends: np.ndarray) -> None:
        if not len(rewards):
            return
        progress, usual, mean = self.progress, np.median(rewards), float(rewards.mean())
        _, index = np.unique(episodes, return_inverse=True)
        escapes = ends & (rewards > usual * self._horizon / 2) & (usual < 0)
        earns = (np.bincount(index, rewards) > 0) | (np.bincount(index, escapes) > 0)
        is_flat = np.isclose(rewards, usual, rtol=1e-3, atol=0).mean() >= FLAT_SHARE
        error = rewards.std() / math.sqrt(len(rewards))
        progress.level_checks += 1
        if progress.best_reward is None or mean > progress.best_reward + 2 * error:
            progress.best_reward, progress.level_checks = mean, 0
        progress.is_stuck = bool(
            earns.mean() < EARNING_SHARE
            and sum(self._gains) <= EARNING_SHARE * len(self._gains)
            and (is_flat or progress.level_checks >= PATIENCE)
            and progress.searched_steps < FREE_STEPS + SEARCH_SHARE * progress.steps
        )


class Novelty:
    """Pays 1 / √N for reaching a cell that is new in this episode, and was met in N episodes.

    A cell is the whole numbers of some random projections of the standardized readings, hashed:
    Tang et al. 2017, arXiv:1611.04717. The episodic condition is that of NovelD.
    """

    def __init__(self, sensors: Sequence[SensorSpec]) -> None:
        rng = np.random.default_rng(0)  # Saved counts need the same cells in every process.
        sizes = [math.prod(sensor.shape) for sensor in sensors]
        self._picks = [np.sort(rng.permutation(size)[:_MOST_READINGS]) for size in sizes]
        width = sum(map(len, self._picks))
        self._planes = rng.standard_normal((width, _PROJECTIONS))
        # Each sensor counts alike, so that a few coordinates are not lost among many rays.
        widths = np.array([len(picks) for picks in self._picks])
        self._planes /= np.sqrt(widths.repeat(widths) * np.count_nonzero(widths))[:, np.newaxis]
        self._offsets = rng.random(_PROJECTIONS)
        self._multipliers = rng.integers(_CELLS, size=_PROJECTIONS)
        self._moments = Normalizer(width)
        self._counts = tf.Variable(np.zeros(_CELLS, np.float32), trainable=False)
        self.state: State = {"novelty/moments": self._moments, "novelty/counts": self._counts}
        self._visited: OrderedDict[int, set[int]] = OrderedDict()
        self._cells = np.zeros(0, np.int16)  # by row of the replay: 1 + the new cell, or 0

    def add(self, table: Trajectories, places: np.ndarray) -> None:
        """Counts in a table, whose rows lie at `places` in the replay."""
        count, segments = len(places), table.segments
        columns = zip(table.rows.observations, self._picks, strict=True)
        readings = np.hstack([x.reshape(count, -1)[:, picks] for x, picks in columns])
        self._moments.update(readings)
        mean, deviation = self._moments.read_moments()[:2]
        projected = np.clip((readings - mean) / deviation, -5, 5) @ self._planes + self._offsets
        cells = (np.floor(projected).astype(np.int64) @ self._multipliers % _CELLS).tolist()
        firsts = np.zeros(count, np.int16)
        is_over = segments.terminated | segments.truncated
        for episode, first, length, ends in zip(
            segments.episodes.tolist(), table.first_rows, segments.lengths, is_over, strict=True
        ):
            visited = self._visited.pop(episode, None) or {cells[first]}
            for row in range(first, first + length):
                if (cell := cells[row + 1]) not in visited:
                    visited.add(cell)
                    firsts[row] = cell + 1
            if not ends:
                self._visited[episode] = visited
        while len(self._visited) > _OPEN_EPISODES:
            self._visited.popitem(last=False)
        firsts[table.terminates] = 0  # The way to a fall is no discovery.
        self._counts.assign_add(np.bincount(firsts, minlength=_CELLS + 1)[1:].astype(np.float32))
        if places.max() >= len(self._cells):
            self._cells = np.pad(self._cells, (0, 2 * places.max() + 1 - len(self._cells)))
        self._cells[places] = firsts

    def bonuses(self, rows: np.ndarray) -> np.ndarray:
        """Returns the bonus of each of these steps of the replay, by today's counts."""
        by_cell = np.append(np.float32(0), np.maximum(self._counts.numpy(), 1) ** -0.5)
        return by_cell[self._cells.take(rows, mode="clip") * (rows < len(self._cells))]

    def forget(self) -> None:
        self._counts.assign(tf.zeros_like(self._counts))
