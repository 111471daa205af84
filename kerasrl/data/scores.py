"""A policy's score with its uncertainty, and who won each game between two sides.

Training, the `evaluation` section, `evaluate` and `compare` all use this one definition.
"""

import functools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from kerasrl.data.trajectories import Episodes

logger = logging.getLogger(__name__)

SIGNIFICANCE = 0.05
FEWEST_SAMPLES = 20
"""A best model, a target or a lesson rests on at least this many independent episodes."""
TRUSTED_SAMPLES = 100
"""From this many on, episodes are not alike by chance."""
MAX_HISTORY = 512
ROUNDING = 1e-6  # Rewards arrive in float32,
SUM_ROUNDING = 1e-5  # and are summed in it.

WON, DRAWN, LOST = 1.0, 0.5, 0.0
_GAMES_UNTIL_SAID = 50


class Score(NamedTuple):
    """A mean over episodes.

    Attributes:
        error: The standard error of `mean`.
        samples: How many of the episodes are independent. A group's members are one sample.
    """

    mean: float
    error: float
    samples: int
    episodes: int

    @property
    def variance(self) -> float:
        """The variance of one sample."""
        return self.error**2 * self.samples

    @property
    def margin(self) -> float | None:
        """Half the width of Student's 95 % interval. One sample gives none."""
        return _student_point(self.samples - 1) * self.error if self.samples > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        margin = self.margin
        return None if margin is None else (self.mean - margin, self.mean + margin)

    def reaches(self, level: float) -> bool:
        """Whether the whole interval lies at or above `level`."""
        return is_at_least(self.mean - (self.margin or 0.0), level)

    def is_clearly_above(self, other: "Score", errors: float) -> bool:
        """Whether it leads by more than this many standard errors of the difference.

        A few episodes may be alike by chance, so the larger variance stands for both.
        """
        variance = max(self.variance, other.variance)
        error = math.sqrt(variance / self.samples + variance / other.samples)
        return not is_at_least(other.mean + errors * error, self.mean)


def is_at_least(value: float, level: float) -> bool:
    """Whether `value >= level`, allowing for rounding."""
    return value >= level or math.isclose(value, level, rel_tol=ROUNDING)


def estimate_mean(
    values: Sequence[float] | np.ndarray, clusters: np.ndarray | None = None
) -> Score:
    """Returns the score of plain values. Those with one number in `clusters` are one sample."""
    mean = float(np.mean(values))
    deviations = np.asarray(values) - mean
    if clusters is not None:
        deviations = np.bincount(np.unique(clusters, return_inverse=True)[1], deviations)
    count = len(deviations)
    error = _clustered_error(float(deviations @ deviations), count, len(values))
    return Score(mean, error, count, len(values))


def pool(scores: Sequence[Score]) -> Score:
    """Returns the score of all their episodes together."""
    means, errors, samples, episodes = np.array(scores, float).T
    mean, count = float(np.average(means, weights=samples)), int(samples.sum())
    squares = samples @ (errors**2 * (samples - 1) + (means - mean) ** 2)
    return Score(mean, _clustered_error(float(squares), count, count), count, int(episodes.sum()))


def sample_numbers(episodes: Episodes) -> np.ndarray:
    """Returns each episode's sample, [E], from 0. A group that began together is one."""
    if not episodes.groups.any():
        return np.arange(len(episodes))
    loners = np.where(episodes.groups == 0, np.arange(len(episodes)), -1)
    keys = np.stack([episodes.first_exchanges, episodes.groups, loners], axis=1)
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


@attrs.frozen(eq=False)
class Tally:
    """The sums from which a score follows. Adding two tallies pools their episodes.

    An episode earns its own plus its group's reward. Only the members that finish with their group
    have seen all of its reward, so they stand for those that fell earlier.

    Attributes:
        moments: [4, 4] The sum over samples of x xᵀ, with x = (1, episodes, own, group reward).
        players: How many samples may come from one game. The error assumes that they fare alike.
    """

    moments: np.ndarray = attrs.Factory(lambda: np.zeros((4, 4)))
    finishers: int = 0
    players: int = 1

    @staticmethod
    def of(episodes: Episodes, *, teams: int = 1, agents_per_game: int | None = None) -> "Tally":
        """Tallies episodes from between two resets of a game.

        Args:
            teams: How many teams' episodes these are.
            agents_per_game: If it is known, it takes the place of groups and teams.
        """
        is_finisher = episodes.in_group & episodes.ended_group
        numbers = np.arange(len(episodes)) if agents_per_game else sample_numbers(episodes)
        columns = None, episodes.rewards, is_finisher * episodes.group_rewards
        sums = [np.bincount(numbers, column) for column in columns]
        x = np.array([np.ones(len(sums[0])), *sums])
        return Tally(x @ x.T, int(is_finisher.sum()), agents_per_game or teams)

    def __add__(self, other: "Tally") -> "Tally":
        players = max(self.players, other.players)
        return Tally(self.moments + other.moments, self.finishers + other.finishers, players)

    @property
    def episodes(self) -> int:
        return int(self.moments[0, 1])

    @property
    def samples(self) -> int:
        return math.ceil(self.moments[0, 0] / self.players)

    @property
    def group_reward(self) -> float:
        """The part of the mean that groups earned."""
        return float(self.moments[0, 3]) / max(self.finishers, 1)

    def score(self) -> Score:
        """Returns the mean with its error. There must be an episode."""
        count, episodes, own, _ = self.moments[0].tolist()
        mean = own / episodes + self.group_reward
        # A sample's deviation from the mean is deviation · x.
        deviation = np.array([0, -mean, 1, episodes / max(self.finishers, 1)])
        squares = max(float(deviation @ self.moments @ deviation), 0.0)
        error = _clustered_error(squares, count, episodes) * math.sqrt(self.players)
        return Score(mean, error, self.samples, self.episodes)


@attrs.define
class ScoreHistory:
    """One behavior's scores in training, on its present task. No two share an episode.

    Attributes:
        steps: The step at which each score became known.
        start: The score of the task's very first episodes.
        is_first_task: False once the task has changed.
    """

    steps: list[int] = attrs.Factory(list)
    scores: list[Score] = attrs.Factory(list)
    start: Score | None = None
    is_first_task: bool = True

    def add(self, step: int, score: Score) -> None:
        if self.steps and self.steps[-1] >= step:
            self.scores[-1] = pool([self.scores[-1], score])
            return
        if len(self.scores) >= MAX_HISTORY:  # Neighbors in the older half are pooled.
            half = MAX_HISTORY // 2
            self.scores[:half] = [pool(self.scores[at : at + 2]) for at in range(0, half, 2)]
            del self.steps[:half:2]
        self.steps.append(step)
        self.scores.append(score)

    def reaches(self, level: float) -> bool:
        """Whether the latest score is at `level`, and with the scores before it rules out luck.

        A few episodes may all be won by chance, so they count as no steadier than the score before.
        """
        if not (self.scores and is_at_least(self.scores[-1].mean, level)):
            return False
        for count in (2**power for power in range(len(self.scores).bit_length() + 1)):
            score = pool(self.scores[-count:])
            if count < len(self.scores) and score.samples < TRUSTED_SAMPLES:
                variance = max(score.variance, self.scores[-count - 1].variance)
                score = score._replace(error=math.sqrt(variance / score.samples))
            if score.samples >= FEWEST_SAMPLES and score.reaches(level):
                return True
        return False

    def start_anew(self) -> None:
        self.steps, self.scores, self.start, self.is_first_task = [], [], None, False

    def save(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    @staticmethod
    def restore(saved: Mapping[str, Any]) -> "ScoreHistory":
        scores, start = [Score(*x) for x in saved["scores"]], saved["start"]
        return ScoreHistory(
            list(saved["steps"]), scores, start and Score(*start), saved["is_first_task"]
        )


def p_value(one: Score, other: Score) -> float:
    """Returns the p-value of Welch's two-sided test that two means are equal.

    A few results may be alike by chance and show no error. So the answer is never below the chance
    that shuffling the samples would part them completely.
    """
    if min(one.samples, other.samples) < 2 or math.isclose(one.mean, other.mean, rel_tol=ROUNDING):
        return 1.0
    floor = 2 / math.comb(one.samples + other.samples, one.samples)
    error = math.hypot(one.error, other.error)
    if not error:
        return floor
    freedom = 1 / sum((x.error / error) ** 4 / (x.samples - 1) for x in (one, other))
    return max(floor, _student_tails(abs(one.mean - other.mean) / error, freedom))


def _clustered_error(squares: float, samples: float, values: float) -> float:
    """Returns Liang and Zeger's (1986) standard error, from the samples' squared deviations.

    With one value to a sample, it is the usual standard error.
    """
    return math.sqrt(squares * samples / max(samples - 1, 1)) / values


def _student_tails(t: float, freedom: float) -> float:
    """Returns P(|T| > t). SciPy has it, but would be a large requirement for one number.

    With T = sqrt(freedom) tan(angle), the density is in proportion to cos(angle)^(freedom - 1).
    """
    edges = np.linspace(math.atan(t / math.sqrt(freedom)), math.pi / 2, 2**13)
    width = edges[1] - edges[0]
    area = width * np.sum(np.cos(edges[:-1] + width / 2) ** (freedom - 1))
    ratio = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    return float(2 * area * ratio / math.sqrt(math.pi))


@functools.cache
def _student_point(freedom: int) -> float:
    """Returns Student's critical value, by bisection. At one degree of freedom it is below 13."""
    low, high = 0.0, 13.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        is_short = _student_tails(middle, freedom) > SIGNIFICANCE
        low, high = (middle, high) if is_short else (low, middle)
    return high


class OutcomeTracker:
    """Decides who won a game: by the sign of the last reward as in ML-Agents, or by the returns.

    The last reward does not tell in a game that pays the winner earlier, and ends on a time cost
    for all. That shows when the sides' returns differ mostly in games whose last rewards have the
    same sign. Then the higher return wins.
    """

    def __init__(self) -> None:
        # The gaps between the sides' returns, summed over the games in which the last rewards
        self._told = 0.0  # differ in sign,
        self._untold = 0.0  # and do not.
        self._untold_games = 0
        self._has_said = False

    @property
    def goes_by_returns(self) -> bool:
        return self._untold > self._told

    def observe(self, own: Episodes, rivals: Episodes) -> None:
        """Takes the episodes that the two sides have ended in one worker."""
        signs, leads = _leads(own[own.ended_group], rivals)
        gaps = np.abs(np.nan_to_num(leads))
        self._told += float(gaps[signs != 0].sum())
        self._untold += float(gaps[signs == 0].sum())
        self._untold_games += int(np.count_nonzero(gaps[signs == 0]))
        if self.goes_by_returns and self._untold_games >= _GAMES_UNTIL_SAID and not self._has_said:
            self._has_said = True
            logger.info(
                "The last reward does not tell who won: in the games that one side leads, it "
                "mostly has the same sign for both. So the higher return wins. To decide it "
                "yourself, pay the winner +1 and the loser -1 in the step that ends the episode."
            )

    def outcomes(self, own: Episodes, rivals: Episodes) -> np.ndarray:
        """Returns WON, DRAWN or LOST for each of `own`, or NaN if it left before the game's end."""
        signs, leads = _leads(own, rivals)
        results = (np.sign(leads if self.goes_by_returns else signs) + 1) / 2
        return np.where(own.ended_group, results, np.nan)


def _leads(own: Episodes, rivals: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Returns each episode's lead over its rival, [E]: in its last reward's sign, and in return.

    Without a rival, they are its own sign and NaN.
    """
    signs, leads = np.sign(own.last_rewards), np.full(len(own), np.nan)
    rivals = rivals[rivals.ended_group]
    rows, met = _pair(own, rivals)
    signs[rows] -= np.sign(rivals.last_rewards[met])
    ours = (own.rewards + own.group_rewards)[rows]
    theirs = (rivals.rewards + rivals.group_rewards)[met]
    leads[rows] = np.where(np.isclose(ours, theirs, SUM_ROUNDING, 0), 0, ours - theirs)
    return signs, leads


def _pair(own: Episodes, rivals: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of `own` that have a rival, and that rival's row.

    Unity does not tell who shares an area. Rivals end in the same exchange, and where several games
    do, the sides' agents are matched in the order of their ids.
    """
    rows, others = (np.lexsort((x.agents, x.last_exchanges)) for x in (own, rivals))
    rows = rows[own.ended_group[rows]]
    ends, their_ends = own.last_exchanges[rows], rivals.last_exchanges[others]
    first, their_first = ends.searchsorted(ends), their_ends.searchsorted(ends)
    count = ends.searchsorted(ends, "right") - first
    their_count = their_ends.searchsorted(ends, "right") - their_first
    places = their_first + (np.arange(len(rows)) - first) * their_count // count
    return rows[their_count > 0], others[places[their_count > 0]]
