"""Edited and unedited games, played by scripts whose skill grows as a learner's does."""

import functools

import numpy as np
import pytest

from kerasrl.data.game_change import PlayedSteps
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.data.trajectories import Trajectories
from kerasrl.run.same_game.comparison import dynamics_differ
from kerasrl.run.same_game.sample import StepEncoder, StepTable
from kerasrl.run.same_game.watch import ChangeDetector
from tests.data.tables import Segment, make_table
from tests.player import edited, player, typical
from tests.run.same_game.scripted import Script, spec_of

GAMES = player.GAMES | edited.GAMES


class MirroredKart(typical.Kart):
    def tick(self):
        self.heading -= 2 * (0, 0.17, -0.17)[self.agents[0].discrete[0]] * min(1, self.speed / 3)
        super().tick()


class MirroredForage(typical.Forage):
    def tick(self):
        self.heading -= 0.8 * self.agents[0].continuous[1]
        super().tick()


@functools.cache
def old_play(name):
    return list(Script(GAMES[name], 1, lambda step: min(0.8, 0.2 + step / 10_000)).play(6000))


def reconnected(name):
    detector = ChangeDetector(StepEncoder(spec_of(GAMES[name]), 1.0))
    for table in old_play(name):
        assert detector.add(table) is None
    detector.connect()
    return detector


def play(detector, game, steps=2100, *, launch=1, skill=lambda step: 0.8):
    tables = Script(game, 1 + launch, skill, launch=launch).play(steps)
    return [change for table in tables if (change := detector.add(table))]


def steps_of(table):
    rows, at = table.rows, np.flatnonzero(table.is_step)
    return PlayedSteps(
        observations=tuple(x[at] for x in rows.observations),
        continuous_actions=rows.continuous_actions[at],
        discrete_actions=rows.discrete_actions[at],
        next_observations=tuple(x[at + 1] for x in rows.observations),
        terminated=table.terminates[at],
        rewards=rows.rewards[at],
    )


@pytest.mark.parametrize(
    "name", ["Seek", "Seek-noisy", "Kart", "Flap", "Drone", "Balance", "Recall", "Pick"]
)
def test_a_policy_that_learns_on_is_no_change(name):
    detector = reconnected(name)
    assert detector.is_deciding

    assert not play(detector, GAMES[name], skill=lambda step: 0.8 + step / 10_000)
    assert not detector.is_deciding


@pytest.mark.parametrize(
    ("game", "edit", "expected"),
    [
        ("Seek", "flipped", lambda old: -old.rewards),
        ("Seek", "scaled", lambda old: 10 * old.rewards),
        ("Seek", "added", lambda old: old.rewards - 0.01),
        ("Kart", "scaled", lambda old: 10 * old.rewards),
        ("Kart", "added", lambda old: old.rewards - 0.05 * (old.discrete_actions[:, 0] != 0)),
    ],
)
def test_old_steps_get_the_edited_rewards(game, edit, expected):
    (change,) = play(reconnected(game), GAMES[f"{game}-{edit}"], 1100)

    assert (change.rewards_changed, change.dynamics_changed) == (True, False)
    assert change.is_reversal == (edit == "flipped")
    old = steps_of(Trajectories.concatenate(old_play(game)))
    rewards, is_trusted = change.relabel(old)
    assert is_trusted.mean() > 0.95
    np.testing.assert_allclose(rewards[is_trusted], expected(old)[is_trusted], atol=1e-4)


def test_a_removed_cost_is_no_reversal_though_no_prize_has_been_met_yet():
    class Hike(player.GAMES["Trek"]):
        has_cost = True

        def reset(self):
            super().reset()
            self.size = 40

        def tick(self):
            self.agents[0].reward = -0.01 * (self.has_cost and self.agents[0].discrete[0] == 1)
            super().tick()

    detector = ChangeDetector(StepEncoder(spec_of(Hike), 1.0))
    play(detector, Hike, 6000, launch=0)
    detector.connect()
    Hike.has_cost = False
    (change,) = play(detector, Hike)

    assert change.rewards_changed
    assert not change.is_reversal


def test_a_rare_prize_is_noticed_once_it_has_been_met_often_enough():
    (change,) = play(reconnected("Seek"), GAMES["Seek-prize"], 17_000)

    assert change.rewards_changed


def test_a_removed_penalty_is_noticed_by_a_policy_that_often_meets_it():
    game = type("Flap", (edited.Edited, typical.Flap), {"edit": "removed"})
    (change,) = play(reconnected("Flap"), game)

    assert change.rewards_changed


@pytest.mark.parametrize(
    ("name", "game"),
    [
        ("Seek", GAMES["Seek-physics"]),
        ("Kart", GAMES["Kart-physics"]),
        ("Kart", MirroredKart),
        ("Forage", MirroredForage),
    ],
)
def test_other_physics_keep_no_old_step(name, game):
    (change,) = play(reconnected(name), game)

    assert change.dynamics_changed
    assert change.relabel is None


@pytest.mark.parametrize("seed", range(4))
def test_a_fall_from_before_the_connection_is_no_change(seed):
    spec = BehaviorSpec((SensorSpec("vector", (1,)),), ActionSpec(0, (2,)))
    detector = ChangeDetector(StepEncoder(spec, 1.0))
    for number in range(24):
        if number == 15:
            detector.connect()
        table = make_table([Segment(1, "terminated")] * 256, spec, seed=100 * seed + number)
        table.rows.rewards[:], table.rows.group_rewards[:] = 1.0 if number < 9 else 0.1, 0
        assert detector.add(table) is None


def test_another_time_limit_changes_only_the_scores():
    def with_limit(limit):
        return type("Timed", (typical.Forage,), {"limit": limit})

    detector = ChangeDetector(StepEncoder(spec_of(typical.Forage), 1.0))
    play(detector, with_limit(50), 1000, launch=0)
    detector.connect()

    assert [change.cause for change in play(detector, with_limit(30), 600)] == ["scoring"]


def test_a_play_too_short_to_tell_hides_no_edit_and_the_next_is_held_against_the_new_game():
    detector, game = reconnected("Seek"), GAMES["Seek-scaled"]
    assert not play(detector, game, 100)
    assert detector.trusted_sample.count == sum(x.num_steps for x in old_play("Seek"))

    for launch, changes in (2, 1), (3, 0):
        detector.connect()
        assert len(play(detector, game, launch=launch)) == changes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [0.0, 1e-30, 1e37])
@pytest.mark.parametrize("segments", [[Segment(1, "terminated")] * 300, [Segment(300, episode=1)]])
def test_extreme_values_and_episodes_are_compared_without_an_error(scale, segments):
    sensors = (
        SensorSpec("vector", (3,)),
        SensorSpec("none", (0,)),
        SensorSpec("eye", (4, 4, 3), "uint8"),
    )
    spec = BehaviorSpec(sensors, ActionSpec(1, (20, 2)))
    detector, changes = ChangeDetector(StepEncoder(spec, 1.0)), []
    for seed in range(6):
        if seed == 3:
            detector.connect()
        table = make_table(segments, spec, seed=seed)
        for column in table.rows.observations[0], table.rows.rewards, table.rows.group_rewards:
            column *= scale
        changes.append(detector.add(table))

    assert changes == [None] * 6


@pytest.mark.parametrize(
    ("later_choices", "later_effects", "is_reversed"),
    [
        pytest.param([0, 2], [0, 1, -1], False, id="the policy turns the other way"),
        pytest.param([0, 1], [0, -1, 1], True, id="left and right are swapped"),
    ],
)
def test_a_middle_choice_is_not_reversed_by_the_policy(later_choices, later_effects, is_reversed):
    rng = np.random.default_rng(0)

    def steps(choices, effects):
        chosen, before = rng.choice(choices, 2000), rng.normal(size=(2000, 1))
        return StepTable(
            before=before,
            actions=np.eye(3)[chosen],
            after=before + np.take(effects, chosen)[:, None] + rng.normal(size=(2000, 1)),
            terminated=np.zeros(2000, bool),
            truncated=np.zeros(2000, bool),
            rewards=np.zeros(2000),
            episodes=np.arange(2000) // 50,
            times=np.arange(2000) % 50,
        )

    old, new = steps([0, 1], [0, 1, -1]), steps(later_choices, later_effects)

    assert dynamics_differ(old, new, has_rivals=False) == is_reversed
