"""Puts models in the order of their results, and says which of them cannot be told apart."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import attrs
import numpy as np

from kerasrl.data.scores import SIGNIFICANCE, p_value
from kerasrl.evaluation.episodes import EvaluationRun

Pair = tuple[int, int]
Measure = Literal["reward", "rating"]

MEAN_RATING = 1200.0
ELO_PER_LOGIT = 400 / math.log(10)
PRIOR_DEVIATION = 4.0
"""A prior in logits, which keeps an unbeaten model's rating finite and hardly moves others."""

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
    """The models' ratings, around MEAN_RATING. A lead of 400 stands for odds of ten to one."""

    values: np.ndarray  # [M]
    covariance: np.ndarray  # [M, M]

    def interval(self, model: int) -> tuple[float, float]:
        point = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
        margin = point * math.sqrt(self.covariance[model, model])
        return float(self.values[model] - margin), float(self.values[model] + margin)

    def p_value(self, one: int, other: int) -> float:
        """Returns the p-value of Wald's two-sided test that two ratings are equal."""
        c = self.covariance
        error = math.sqrt(c[one, one] + c[other, other] - 2 * c[one, other])
        return 2 * NormalDist().cdf(-abs(self.values[one] - self.values[other]) / error)


@attrs.frozen(kw_only=True)
class Placing:
    """One model's result. Models go by their number among the contestants.

    Attributes:
        episodes: For a rating, its games.
        point_share: Of the points in its games, for a rating.
        ties: The models that it cannot be told from, best first.
    """

    model: int
    value: float
    interval: tuple[float, float] | None
    episodes: int
    mean_length: float | None = None
    point_share: float | None = None
    statistics: Mapping[str, float] = attrs.Factory(dict)
    ties: Sequence[int] = ()


class Ranking(NamedTuple):
    """The models' results, best first. A model without any result is left out.

    Attributes:
        by_returns: The higher return won each match's games, not the sign of the last reward.
    """

    measure: Measure
    placings: Sequence[Placing]
    matches: Sequence[Match] = ()
    by_returns: bool = False


def rank_by_reward(evaluations: Mapping[int, EvaluationRun]) -> Ranking:
    scores = {model: each.score() for model, each in evaluations.items() if len(each)}
    placings = [
        Placing(
            model=model,
            value=score.mean,
            interval=score.interval,
            episodes=len(evaluations[model]),
            mean_length=float(evaluations[model].episodes().lengths.mean()),
            statistics=evaluations[model].game_statistics(),
        )
        for model, score in scores.items()
    ]
    return Ranking("reward", _in_order(placings, lambda a, b: p_value(scores[a], scores[b])))


def rank_by_rating(matches: Sequence[Match]) -> Ranking:
    if not matches:
        return Ranking("rating", [])
    models = sorted({model for match in matches for model in (match.first, match.second)})
    row = {model: index for index, model in enumerate(models)}
    renumbered = [x._replace(first=row[x.first], second=row[x.second]) for x in matches]
    ratings = fit_ratings(renumbered, len(models))
    placings = []
    for model in models:
        results = [(x.share, x.games) for x in matches if x.first == model]
        results += [(1 - x.share, x.games) for x in matches if x.second == model]
        games = sum(count for _, count in results)
        placings.append(
            Placing(
                model=model,
                value=float(ratings.values[row[model]]),
                interval=ratings.interval(row[model]),
                episodes=games,
                point_share=sum(share * count for share, count in results) / games,
            )
        )
    ordered = _in_order(placings, lambda a, b: ratings.p_value(row[a], row[b]))
    return Ranking("rating", ordered, matches)


def fit_ratings(matches: Sequence[Match], num_models: int) -> Ratings:
    """Fits Bradley and Terry's (1952) model, on Elo's scale.

    It is a logistic regression, by Newton's method, with a term for the first side's advantage.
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


def find_ties(p_values: Mapping[Pair, float]) -> list[Pair]:
    """Returns the pairs that cannot be told apart, by Holm's (1979) method.

    Among ten equal models, some pair would more often than not pass a test on its own.
    """
    pairs = sorted(p_values, key=p_values.__getitem__)
    for index, pair in enumerate(pairs):
        if p_values[pair] * (len(pairs) - index) > SIGNIFICANCE:
            return pairs[index:]
    return []


def _in_order(placings: Sequence[Placing], test: Callable[[int, int], float]) -> list[Placing]:
    """Sorts best first, and fills in the ties. Of two equal values, the later model leads."""
    ordered = sorted(placings, key=lambda x: (x.value, x.model), reverse=True)
    models = [placing.model for placing in ordered]
    pairs = itertools.combinations(range(len(models)), 2)
    ties = set(find_ties({(a, b): test(models[a], models[b]) for a, b in pairs}))
    return [
        attrs.evolve(x, ties=[m for b, m in enumerate(models) if (min(a, b), max(a, b)) in ties])
        for a, x in enumerate(ordered)
    ]
