"""Means with their uncertainty, and which of them can be told apart."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

SIGNIFICANCE = 0.05

Pair = tuple[int, int]


class Estimate(NamedTuple):
    """A mean, with its standard error and the number of independent samples behind it."""

    mean: float
    error: float
    samples: int

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95 % interval. One sample gives none."""
        if self.samples < 2:
            return None
        margin = _student_point(self.samples - 1) * self.error
        return self.mean - margin, self.mean + margin


def estimate_mean(
    values: Sequence[float] | np.ndarray, clusters: np.ndarray | None = None
) -> Estimate:
    """Values with the same number in `clusters` may depend on each other, and are one sample.

    The error is Liang and Zeger's (1986). With a cluster for each value, it is the usual one.
    """
    mean = float(np.mean(values))
    deviations = np.asarray(values) - mean
    if clusters is not None:
        deviations = np.bincount(np.unique(clusters, return_inverse=True)[1], deviations)
    count = len(deviations)
    variance = np.square(deviations).sum() * count / max(count - 1, 1) / len(values) ** 2
    return Estimate(mean, math.sqrt(variance), count)


def p_value(one: Estimate, other: Estimate) -> float:
    """Welch's two-sided test that two means are equal.

    A few results may be alike by chance and show no error. So the answer is never below the chance
    that shuffling the samples would part them completely.
    """
    if min(one.samples, other.samples) < 2 or math.isclose(one.mean, other.mean, rel_tol=1e-6):
        return 1.0
    floor = 2 / math.comb(one.samples + other.samples, one.samples)
    error = math.hypot(one.error, other.error)
    if not error:
        return floor
    freedom = 1 / sum((x.error / error) ** 4 / (x.samples - 1) for x in (one, other))
    return max(floor, _student_tails(abs(one.mean - other.mean) / error, freedom))


def find_ties(p_values: Mapping[Pair, float]) -> list[Pair]:
    """The pairs that cannot be told apart, by Holm's (1979) method.

    Among ten equal models, some pair would more often than not pass a test on its own.
    """
    pairs = sorted(p_values, key=p_values.__getitem__)
    for index, pair in enumerate(pairs):
        if p_values[pair] * (len(pairs) - index) > SIGNIFICANCE:
            return pairs[index:]
    return []


def all_pairs(count: int) -> list[Pair]:
    return list(itertools.combinations(range(count), 2))


def _student_tails(t: float, freedom: float) -> float:
    """P(|T| > t). SciPy has it, but would be a large requirement for one number.

    With T = sqrt(freedom) tan(angle), the density is in proportion to cos(angle)^(freedom - 1).
    """
    edges = np.linspace(math.atan(t / math.sqrt(freedom)), math.pi / 2, 2**13)
    width = edges[1] - edges[0]
    area = width * np.sum(np.cos(edges[:-1] + width / 2) ** (freedom - 1))
    ratio = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    return float(2 * area * ratio / math.sqrt(math.pi))


@functools.cache
def _student_point(freedom: int) -> float:
    """By bisection. At one degree of freedom it is below 13."""
    low, high = 0.0, 13.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        is_short = _student_tails(middle, freedom) > SIGNIFICANCE
        low, high = (middle, high) if is_short else (low, middle)
    return high
