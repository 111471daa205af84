"""When `auto` searches, what it pays its searcher, and how much randomness it ships."""

import attrs
import numpy as np
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.learners.auto.cooling import Cooling
from kerasrl.learners.auto.search import CHECK_STEPS, PATIENCE, Novelty, StuckDetector
from tests.data.tables import Segment, make_table

SPEC = BehaviorSpec((SensorSpec("place", (2,)),), ActionSpec(0, (2,)))


def episodes(count, length, end, *, each=0.0, last=0.0, noise=0.0, explored=False, seed=0):
    """A table of equal episodes, and its rewards."""
    table = make_table([Segment(length, end)] * count, SPEC, seed=seed)
    table.segments.explored[:] = explored
    rewards = (each + noise * table.rows.rewards) * table.is_step
    rewards[table.final_rows - 1] += last
    return table, rewards


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize(
    ("end", "play", "is_stuck"),
    [
        pytest.param("truncated", {}, True, id="no reward at all"),
        pytest.param("truncated", {"each": -0.01}, True, id="waits out the clock"),
        pytest.param("terminated", {"each": -0.01, "last": -1}, True, id="always falls"),
        pytest.param("terminated", {"each": -1}, False, id="escapes a steady cost"),
        pytest.param("terminated", {"each": -0.001, "last": 1}, False, id="finds a prize"),
        pytest.param("truncated", {"each": 1}, False, id="balances for ever"),
        pytest.param("truncated", {"each": -1, "noise": 1}, False, id="is told at every step"),
    ],
)
def test_it_is_stuck_only_while_it_earns_nothing(end, play, is_stuck, unit):
    detector, (table, rewards) = StuckDetector(0.99), episodes(CHECK_STEPS // 100, 100, end, **play)

    detector.update(table, unit * rewards)

    assert detector.progress.is_stuck == is_stuck


@pytest.mark.parametrize(("gain", "is_stuck"), [(0.0, True), (0.1, False)])
def test_costs_at_every_step_mean_being_stuck_once_they_stop_falling(gain, is_stuck):
    detector = StuckDetector(0.99)

    for check in range(PATIENCE + 1):
        each = -1 + gain * check
        detector.update(*episodes(CHECK_STEPS // 100, 100, "truncated", each=each, noise=0.1))

    assert detector.progress.is_stuck == is_stuck


def test_a_search_ends_when_the_policy_earns_and_not_when_the_searcher_does():
    detector, count, states = StuckDetector(0.99), CHECK_STEPS // 100, []

    for last, explored in (0, False), (1, True), (1, False):
        detector.update(*episodes(count, 100, "truncated", last=last, explored=explored))
        states.append(detector.progress.is_stuck)

    assert states == [True, True, False]


def test_a_place_pays_once_an_episode_and_less_for_each_episode_that_met_it():
    novelty = Novelty(SPEC.sensors)
    table = make_table([Segment(4, "truncated", episode) for episode in range(4)], SPEC)
    home, near, far = [0, 0], [3, 3], [-9, 9]
    table.rows.observations[0][:] = (
        [home, near, near, home, near] * 3 + [home, near, far] + [far] * 2
    )

    novelty.add(table, rows := np.arange(20))

    expected = [0.5, 0, 0, 0, 0] * 3 + [0.5, 1, 0, 0, 0]
    np.testing.assert_allclose(novelty.bonuses(rows), expected)


@pytest.mark.parametrize(("has_blind_spot", "expected"), [(False, (0.05, 0.05)), (True, (0.3, 1))])
def test_the_model_cools_unless_exploring_does_better(has_blind_spot, expected):
    cooling, seen = Cooling(0.05), []

    for seed in range(200):
        is_hurt = has_blind_spot and cooling.temperature < 0.5
        for explored, count, prize in (True, 6, 0.9), (False, 2, 0.0 if is_hurt else 1.0):
            play = {"last": prize, "noise": 0.02, "explored": explored, "seed": seed}
            table, rewards = episodes(count, 16, "truncated", **play)
            numbered = attrs.evolve(table.segments, episodes=table.segments.episodes + 9 * seed)
            cooling.update(attrs.evolve(table, segments=numbered), rewards)
        seen.append(cooling.temperature)

    assert expected[0] <= min(seen[150:]) <= max(seen[150:]) <= expected[1]


def test_it_is_not_stuck_while_whole_episodes_earn_though_most_have_yet_to_end():
    won, rewards = episodes(4, 50, "terminated", each=-0.001, last=1)
    slow, costs = episodes(CHECK_STEPS // 100, 100, "horizon", each=-0.001)
    slow.segments.episodes[:] = 100 + np.arange(len(slow.segments))
    detector = StuckDetector(0.99)

    detector.update(won, rewards)
    detector.update(slow, costs)

    assert detector.progress.steps > CHECK_STEPS
    assert not detector.progress.is_stuck
