import math

import numpy as np
import pytest

from kerasrl.data.scores import Score, estimate_mean, p_value
from kerasrl.evaluation.ranking import Match, Placing, find_ties, fit_ratings, rank_by_rating
from kerasrl.evaluation.tournament import spread


def test_agents_that_share_a_result_are_one_sample():
    # Two games, of 0 and of 2: the deviation is sqrt(2), and the error sqrt(2) / sqrt(2).
    assert estimate_mean([0, 0, 0, 2, 2, 2], np.array([7, 7, 7, 3, 3, 3])) == (1, 1, 2, 6)


def test_welchs_test_follows_students_table():
    # Equal errors and 6 samples each give 10 degrees of freedom, whose 5 % point is 2.228.
    one, other = Score(0, 1, 6, 6), Score(2.228 * math.sqrt(2), 1, 6, 6)
    assert p_value(one, other) == pytest.approx(0.05, abs=1e-4)


def test_a_few_results_without_any_spread_prove_nothing():
    # Of the 6 ways to deal 0, 0, 1, 1 to two models, 2 part them completely.
    assert p_value(estimate_mean([0, 0]), estimate_mean([1, 1])) == pytest.approx(2 / 6)
    assert p_value(estimate_mean([0] * 9), estimate_mean([1] * 9)) < 0.001
    assert p_value(estimate_mean([1] * 9), estimate_mean([1] * 9)) == 1


def test_the_more_pairs_are_tested_the_more_it_takes_to_part_one():
    # Holm's limits are 0.05 / 3, 0.05 / 2 and 0.05, and the first failure ends the search.
    assert find_ties({(0, 1): 0.03, (0, 2): 0.016, (1, 2): 0.04}) == [(0, 1), (1, 2)]
    assert find_ties({(0, 1): 0.024, (0, 2): 0.016, (1, 2): 0.04}) == []


def test_odds_of_ten_to_one_are_400_points():
    ratings = fit_ratings([Match(0, 1, 10 / 11, 5500), Match(1, 0, 1 / 11, 5500)], 2)
    assert ratings.values == pytest.approx([1400, 1000], abs=0.1)
    # The log-odds have the error sqrt(1 / 10000 + 1 / 1000), and each rating takes half.
    margin = 1.96 * 400 / math.log(10) * math.sqrt(0.0011) / 2
    assert ratings.interval(0) == pytest.approx((1400 - margin, 1400 + margin), abs=0.1)


def test_the_first_sides_advantage_goes_into_no_rating():
    # Odds of 10 for the side and 10 for the model: 100 to 1 with it, and even against it.
    ratings = fit_ratings([Match(0, 1, 100 / 101, 10**6), Match(1, 0, 0.5, 10**6)], 2)
    assert ratings.values == pytest.approx([1400, 1000], abs=0.1)


def test_intervals_hold_the_true_rating_and_equal_models_are_seldom_parted():
    rng, truth = np.random.default_rng(0), np.array([1000, 1000, 1300, 1500])
    pairs = [(a, b) for a in range(4) for b in range(4) if a != b]
    held = parted = 0
    for _ in range(200):
        chances = [1 / (1 + 10 ** ((truth[b] - truth[a]) / 400)) for a, b in pairs]
        shares = rng.binomial(20, chances) / 20
        matches = [Match(*pair, x, 20) for pair, x in zip(pairs, shares, strict=True)]
        for placing in rank_by_rating(matches).placings:
            held += placing.interval[0] < truth[placing.model] < placing.interval[1]
            parted += placing.model == 0 and 1 not in placing.ties
    assert held / 800 == pytest.approx(0.95, abs=0.025)
    assert parted / 200 < 0.08


def test_the_medium_opponent_is_halfway_in_strength_and_not_in_rank():
    values = 100, 99, 98, 97, 45, 0
    placings = [Placing(model=0, value=x, interval=None, episodes=1) for x in values]
    levels = {level: placing.value for level, placing in spread(placings).items()}
    assert levels == {"easy": 0, "medium": 45, "hard": 100}
