"""Ratings from a round robin: Bradley and Terry's (1952) model, on Elo's scale."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from kerasrl.experience.scores import SIGNIFICANCE

MEAN_RATING = 1200.0
ELO_PER_LOGIT = 400 / math.log(10)
PRIOR_DEVIATION = 4.0
"""In logits. It hardly moves any rating but an unbeaten model's, which would be infinite."""

_MAX_ITERATIONS = 100


class Match(NamedTuple):
    """Games between two models on fixed sides.

    Attributes:
        share: Of the points, that went to the `first` side. A draw is half a point.
    """

    first: int
    second: int
    share: float
    games: int


class Ratings(NamedTuple):
    """Each model's, around MEAN_RATING. A lead of 400 stands for odds of ten to one."""

    values: np.ndarray  # [M]
    covariance: np.ndarray  # [M, M]

    def interval(self, model: int) -> tuple[float, float]:
        point = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
        margin = point * math.sqrt(self.covariance[model, model])
        return float(self.values[model] - margin), float(self.values[model] + margin)

    def p_value(self, one: int, other: int) -> float:
        """Wald's two-sided test that two ratings are equal."""
        c = self.covariance
        error = math.sqrt(c[one, one] + c[other, other] - 2 * c[one, other])
        return 2 * NormalDist().cdf(-abs(self.values[one] - self.values[other]) / error)


def fit_ratings(matches: Sequence[Match], num_models: int) -> Ratings:
    """A logistic regression, by Newton's method, with a term for the first side's advantage.

    The covariance is the inverse of the curvature at the optimum. It takes no game for a draw, so
    it errs on the wide side where there are many.
    """
    design = np.zeros((len(matches), num_models + 1))
    for row, match in zip(design, matches, strict=True):
        row[[match.first, match.second, -1]] = 1, -1, 1
    shares, games = np.array([(match.share, match.games) for match in matches]).T
    prior = np.eye(num_models + 1) / PRIOR_DEVIATION**2

    logits = np.zeros(num_models + 1)
    for _ in range(_MAX_ITERATIONS):
        expected = 1 / (1 + np.exp(-design @ logits))
        slope = design.T @ (games * (shares - expected)) - prior @ logits
        curvature = (design.T * (games * expected * (1 - expected))) @ design + prior
        step = np.linalg.solve(curvature, slope)
        longest = np.abs(step).max()
        logits += step / max(longest, 1)  # Far from the optimum, a whole step may overshoot.
        if longest < 1e-9:
            break

    # Games tell only differences, so each rating is taken against the mean.
    to_elo = ELO_PER_LOGIT * (np.eye(num_models) - 1 / num_models)
    covariance = np.linalg.inv(curvature)[:-1, :-1]
    return Ratings(MEAN_RATING + to_elo @ logits[:-1], to_elo @ covariance @ to_elo.T)
