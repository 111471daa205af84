"""Puts models in the order of their results, and says which of them cannot be told apart."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from kerasrl.evaluation.heats import Heat
from kerasrl.evaluation.ratings import Match, fit_ratings
from kerasrl.experience.scores import SIGNIFICANCE, p_value

Pair = tuple[int, int]
Measure = Literal["reward", "rating"]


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
    ties: Sequence[int] = ()


class Ranking(NamedTuple):
    """Best first. A model without any result is left out."""

    measure: Measure
    placings: Sequence[Placing]
    matches: Sequence[Match] = ()


def rank_by_reward(heats: Mapping[int, Heat]) -> Ranking:
    scores = {model: heat.score() for model, heat in heats.items() if len(heat)}
    placings = [
        Placing(
            model=model,
            value=score.mean,
            interval=score.interval,
            episodes=len(heats[model]),
            mean_length=float(heats[model].episodes.lengths.mean()),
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


def find_ties(p_values: Mapping[Pair, float]) -> list[Pair]:
    """The pairs that cannot be told apart, by Holm's (1979) method.

    Among ten equal models, some pair would more often than not pass a test on its own.
    """
    pairs = sorted(p_values, key=p_values.__getitem__)
    for index, pair in enumerate(pairs):
        if p_values[pair] * (len(pairs) - index) > SIGNIFICANCE:
            return pairs[index:]
    return []


def _in_order(placings: Sequence[Placing], test: Callable[[int, int], float]) -> list[Placing]:
    """Of two with the same value, the one that was named later comes first: it has learned more."""
    ordered = sorted(placings, key=lambda x: (x.value, x.model), reverse=True)
    models = [placing.model for placing in ordered]
    pairs = itertools.combinations(range(len(models)), 2)
    ties = set(find_ties({(a, b): test(models[a], models[b]) for a, b in pairs}))
    return [
        attrs.evolve(x, ties=[m for b, m in enumerate(models) if (min(a, b), max(a, b)) in ties])
        for a, x in enumerate(ordered)
    ]
