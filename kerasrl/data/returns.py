"""Sums along trajectories, for whole tables at once."""

import numpy as np

from kerasrl.data.trajectories import Trajectories


def lambda_returns(
    rewards: np.ndarray,
    values: np.ndarray,
    discounts: np.ndarray,
    *,
    next_rows: np.ndarray,
    is_step: np.ndarray,
    lambd: float,
) -> np.ndarray:
    """G = r + γ((1 − λ)V′ + λG′): Sutton and Barto 2018, section 12.8.

    G − V is the generalized advantage of Schulman et al. 2016, arXiv:1506.02438, eq. 16.

    Args:
        rewards, values: [R, S], for S streams.
        discounts: [R, S] γ, or 0 for a step after which no reward can come.
        next_rows: [R, S] or [R, 1], the row that follows each step.
        is_step: [R] False for a segment's final row, where G = V: that is the bootstrap.
    """
    is_step = is_step[:, np.newaxis]
    streams = np.arange(values.shape[1])
    next_values = values[next_rows, streams]
    terms = np.where(is_step, rewards + discounts * (1 - lambd) * next_values, values)
    weights = np.where(is_step, discounts * lambd, 0.0)
    links = next_rows * len(streams) + streams
    returns = solve_recurrence(terms.ravel(), weights.ravel(), links.ravel())
    return returns.reshape(values.shape).astype(np.float32)


def solve_recurrence(terms: np.ndarray, weights: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Solves y[i] = terms[i] + weights[i] * y[links[i]]. Each chain must reach a weight of 0.

    Every pass substitutes the equation into itself, which doubles how far each row has summed.
    So chains of length n take log2(n) NumPy passes, however many there are.
    """
    terms, weights = terms.astype(np.float64), weights.astype(np.float64)
    for _ in range(len(terms).bit_length()):
        if not weights.any():
            break
        terms, weights, links = (
            terms + weights * terms[links],
            weights * weights[links],
            links[links],
        )
    return terms


class EpisodeCarry:
    """Holds a vector for each unfinished episode, from one table to the next."""

    # An episode that a reset cuts off never reports its end, so the oldest entries expire.
    _CAPACITY = 2**14

    def __init__(self, width: int) -> None:
        self._episodes = np.zeros(0, np.int64)
        self._values = np.zeros((0, width), np.float32)

    def recall(self, episodes: np.ndarray) -> np.ndarray:
        """Returns [len(episodes), width], with zeros for episodes that are new."""
        values = np.zeros((len(episodes), self._values.shape[1]), np.float32)
        _, asked, held = np.intersect1d(episodes, self._episodes, return_indices=True)
        values[asked] = self._values[held]
        return values

    def remember(self, trajectories: Trajectories, values: np.ndarray) -> None:
        """Takes [segments, width] values at their ends, and forgets episodes that are over."""
        segments = trajectories.segments
        goes_on = ~(segments.terminated | segments.truncated)
        previous = trajectories.previous_segments
        goes_on[previous[previous >= 0]] = False
        untouched = ~np.isin(self._episodes, segments.episodes)
        newest = slice(-max(self._CAPACITY, int(goes_on.sum())), None)
        self._episodes = np.append(self._episodes[untouched], segments.episodes[goes_on])[newest]
        self._values = np.concatenate([self._values[untouched], values[goes_on]])[newest]


class RunningReturns:
    """Each episode's discounted reward so far, followed across segments and tables."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._carry = EpisodeCarry(1)

    def advance(self, trajectories: Trajectories, rewards: np.ndarray) -> np.ndarray:
        """Returns [R] γ · previous + reward. A final row repeats its last step's value."""
        first_rows, final_rows = trajectories.first_rows, trajectories.final_rows
        is_step, previous = trajectories.is_step, trajectories.previous_segments
        terms = np.where(is_step, rewards, 0.0)
        weights = np.where(is_step, self._gamma, 1.0)
        links = np.arange(len(terms)) - 1
        links[first_rows] = final_rows[previous]
        opens = previous < 0
        carried = self._carry.recall(trajectories.segments.episodes[opens])[:, 0]
        terms[first_rows[opens]] += self._gamma * carried
        weights[first_rows[opens]] = 0.0
        returns = solve_recurrence(terms, weights, links)
        self._carry.remember(trajectories, returns[final_rows, np.newaxis])
        return returns
