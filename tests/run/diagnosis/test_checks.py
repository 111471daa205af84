"""Each mistake beside the healthy games that resemble it."""

import logging

import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec, TeamKey
from kerasrl.errors import ConfigError
from kerasrl.rollout.requests import Rollout
from kerasrl.run.diagnosis.findings import Findings
from tests.run.contests import episodes, lessons
from tests.run.diagnosis.streams import EYES, Stream

GYM = {"env_path": "gym:CartPole-v1"}
FROZEN = {"frozen": True, "init_path": "elsewhere"}
CURIOUS = {"reward_signals": {"extrinsic": {}, "curiosity": {}}}


def fill(value, sensor=-1):
    return lambda *observations: observations[sensor].fill(value)


def assert_warned(warned, words):
    """Exactly once, or with None not at all."""
    assert [words in text for text in warned()] == [True] if words else not warned()


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac", "auto"])
def test_a_healthy_run_says_what_has_connected_and_nothing_else(trainer, warned, caplog):
    stream = Stream({"trainer_type": trainer, "max_steps": 60_000})
    with stream.findings:
        stream.play(60_000)
        stream.diagnosis.close()

    assert caplog.messages == ["'A' has 8 agents. Sensors: 'eyes' [3]. Actions: 1 continuous."]


@pytest.mark.parametrize(
    ("behavior", "quiet_steps"),
    [({}, 49_000), ({"max_steps": 16_000}, 7000), (CURIOUS | {"max_steps": 300_000}, 249_000)],
)
def test_no_reward_is_waited_for(behavior, quiet_steps, warned):
    stream = Stream(behavior)
    stream.play(quiet_steps, rewards=0)
    assert not warned()

    stream.play(3000, rewards=0)
    assert_warned(warned, f"no reward at all in {quiet_steps + 1000:,} steps")


@pytest.mark.parametrize(
    ("behavior", "run", "words"),
    [
        ({}, {}, "AddReward"),
        ({}, {"env_settings": GYM}, "step() returns"),
        ({"reward_signals": {"rnd": {}}}, {}, None),
        ({"reward_signals": {"extrinsic": {"strength": 0}, "rnd": {}}}, {}, None),
        (FROZEN, {}, None),
        (CURIOUS, {}, None),
    ],
)
def test_a_run_that_is_stopped_early_tells_of_no_reward(behavior, run, words, warned):
    stream = Stream(behavior, **run)
    stream.play(6000, rewards=0)
    stream.diagnosis.close()

    assert_warned(warned, words)


def test_a_late_reward_withdraws_the_warning(warned, caplog):
    stream = Stream({"max_steps": 20_000})
    with stream.findings:
        stream.play(10_000, rewards=0)
        stream.play(1000, rewards=[1] + [0] * 1000)
        stream.play(9000, rewards=0)
        stream.diagnosis.close()

    assert_warned(warned, "no reward")
    assert caplog.messages[-1] == "The warning about the missing reward of 'A' no longer holds."


def test_findings_are_repeated_when_the_run_fails(warned):
    stream = Stream()
    stream.play(1000, rewards=1000)
    with pytest.raises(RuntimeError), stream.findings:
        raise RuntimeError

    first, last = warned()
    assert last == f"Found during this run:\n  - {first}"


def test_a_silent_play_is_forgotten_once_the_next_one_asks(warned):
    stream = Stream()
    with stream.findings:
        logging.getLogger("kerasrl.unity.checks.silence").warning("Nobody asks.")
        key = TeamKey("A")
        stream.diagnosis.meet(Rollout(new_teams={key: stream.spec}, new_agents={key: 1}))

    assert warned() == ["Nobody asks."]


def test_a_finding_of_several_workers_is_said_once_and_repeated(warned):
    with Findings():
        for _ in range(3):
            logging.getLogger("kerasrl.unity.checks.cameras").warning("%s is still.", "A")

    assert warned() == ["A is still.", "Found during this run:\n  - A is still."]


@pytest.mark.parametrize(
    ("behavior", "rewards", "words"),
    [
        ({}, [0] * 500 + [-1000], "up to 1,000 in one step"),
        ({}, 60, "scale_rewards: true"),
        ({"trainer_type": "sac"}, 1000, "lower the strength"),
        ({"reward_signals": {"extrinsic": {"strength": 1000}}}, 1, "a strength of 1000"),
        ({}, [-16] * 99 + [100], None),
        ({"trainer_type": "auto"}, 1000, None),
        ({"hyperparameters": {"scale_rewards": True}}, 1000, None),
        ({"reward_signals": {"extrinsic": {"strength": 0.001}}}, 1000, None),
    ],
)
def test_huge_rewards_are_judged_as_the_learner_gets_them(behavior, rewards, words, warned):
    Stream(behavior).play(3000, rewards=rewards)

    assert_warned(warned, words)


@pytest.mark.parametrize(
    ("trainer", "words"),
    [("ppo", "poca or auto"), ("sac", "poca or auto"), ("auto", None), ("poca", None)],
)
def test_group_rewards_ask_for_a_learner_that_credits_them(trainer, words, warned):
    Stream({"trainer_type": trainer}).play(2000, rewards=0, group_rewards=[0, 0, -1])

    assert_warned(warned, words)


def far_away(values):
    values[..., 1] += 500


def spiking(values):
    values[::50, 1] = 5000


@pytest.mark.parametrize(
    ("behavior", "sensor", "sees", "words"),
    [
        ({}, EYES, far_away, "number 1 of the sensor 'eyes' reaches 50"),
        ({}, EYES, spiking, None),
        ({"network_settings": {"normalize": True}}, EYES, far_away, None),
        ({"trainer_type": "auto"}, EYES, far_away, None),
        ({"trainer_type": "auto"}, SensorSpec("foes", (2, 3)), far_away, "covers only vectors"),
        ({}, SensorSpec("camera", (2, 2, 3), "uint8"), None, None),
    ],
)
def test_huge_readings_count_where_nothing_scales_them(behavior, sensor, sees, words, warned):
    Stream(behavior, sensors=(sensor,)).play(5000, sees=sees)

    assert_warned(warned, words)


def padded(values):
    values[:, 1:] = 0


@pytest.mark.parametrize(
    ("sensors", "sees", "run", "words"),
    [
        ((EYES,), fill(0), {}, "stayed 0 for 5,000 steps, so it acts blindly"),
        ((EYES,), fill(2), {}, "stayed the same for 10,000 steps"),
        ((EYES, SensorSpec("ears", (4,))), fill(0), {}, "value of 'ears' has stayed 0"),
        ((EYES,), padded, {}, None),
        ((EYES, SensorSpec("role", (4,))), fill(1), {}, None),
        ((EYES, SensorSpec("key", (1,))), fill(0), {}, None),
        ((EYES, SensorSpec("foes", (4, 3))), fill(0), {}, None),
        ((EYES, SensorSpec("goal", (4,), is_goal=True)), fill(0), {}, None),
        (
            (EYES, SensorSpec("wall", (4,))),
            fill(0),
            {"environment_parameters": {"height": lessons({"measure": "reward", "threshold": 1})}},
            None,
        ),
    ],
)
def test_constant_readings_are_told_from_padding_and_flags(sensors, sees, run, words, warned):
    stream = Stream({"max_steps": 20_000}, sensors=sensors, **run)
    stream.play(20_000, sees=sees)
    stream.diagnosis.close()

    assert_warned(warned, words)


@pytest.mark.parametrize(
    ("name", "readings", "run", "words"),
    [
        ("Eyes", [0, 1, 1] * 7, {}, "every ray of 'Eyes' has missed for 20,000 steps"),
        ("Eyes", [0, 0, 0, 1, 1] * 9, {}, "Ray Layer Mask"),
        ("RayPerceptionSensor", [1, 1] * 3, {}, "Ray Layer Mask"),
        ("flags", [1, 1] * 3, {}, None),
        ("Eyes", [0, 1, 1] * 6 + [1, 0, 0.4], {}, None),
        ("Eyes", [0, 1, 1] * 7, {"env_settings": GYM}, None),
    ],
)
def test_rays_that_never_hit_are_known_by_unitys_pattern(name, readings, run, words, warned):
    def sees(_, rays):
        rays[:] = readings

    Stream(sensors=(EYES, SensorSpec(name, (len(readings),))), **run).play(21_000, sees=sees)

    assert_warned(warned, words)


@pytest.mark.parametrize(
    ("areas", "package", "words"),
    [
        (8, "2.0.1", "2.0.1 never reads it"),
        (16, "3.0.0", "only 8 agents"),
        (8, "2.3.0-exp.3", None),
    ],
)
def test_num_areas_that_unity_ignores(areas, package, words, warned):
    Stream(package=package, env_settings={"num_areas": areas})

    assert_warned(warned, words)


def test_rays_that_hit_once_are_alive(warned):
    def hit_once(values):
        values.fill(1)
        values[333, 2] = 0.5

    stream = Stream({"max_steps": 60_000})
    stream.play(20_000, sees=fill(1))
    stream.play(1000, sees=hit_once)
    stream.play(39_000, sees=fill(1))
    stream.diagnosis.close()

    assert not warned()


@pytest.mark.parametrize(
    ("longest", "lasting", "at_once", "words"),
    [
        (None, [10, 10_001], True, "none has ended, and one has lasted 10,001"),
        (None, [5000], False, "Max Step"),
        (None, [1000], False, None),
        (300, [10_001, 20_000], True, "longest before took 300"),
        (300, [10, 20_000], False, None),
        (5000, [15_000], False, None),
    ],
)
def test_endless_episodes_are_told_from_long_ones(longest, lasting, at_once, words, warned):
    stream = Stream()
    if longest:
        stream.play(1000, ended=episodes([1], lengths=longest))
    stream.play(1000, lasting=lasting)
    assert bool(warned()) == at_once

    stream.diagnosis.close()
    assert_warned(warned, words)


@pytest.mark.parametrize(
    ("behavior", "first_step", "words"),
    [
        ({"network_settings": {"deterministic": True}}, 0, "Every export has deterministic"),
        ({"network_settings": {"deterministic": True}} | FROZEN, 0, None),
        ({"max_steps": 10_000}, 0, "buffer_size of 10,240 steps, but max_steps is 10,000"),
        ({"max_steps": 10_241}, 0, None),
        ({"max_steps": 50_000}, 45_000, "this resume has 5,000 left"),
        ({"max_steps": 50_000}, 50_000, None),
        ({"max_steps": 10_000, "network_settings": {"memory": {}}}, 0, None),
        ({"max_steps": 10_000, "trainer_type": "sac"}, 0, None),
        ({"max_steps": 900, "trainer_type": "auto"}, 0, "buffer_init_steps of 1,000"),
    ],
)
def test_settings_that_cannot_learn_warn_before_the_first_step(behavior, first_step, words, warned):
    Stream(behavior, first_step=first_step)

    assert_warned(warned, words)


def test_a_behavior_may_rest_until_the_run_waits_only_for_it(warned):
    stream = Stream({"max_steps": 20_000}, teams=[("A", 0), ("B", 0)])
    stream.play(1000, "A")
    stream.play(24_000, "B")
    assert not warned()

    stream.play(3000, "B")
    assert_warned(warned, "waiting for 'A', which stands at step 1000 of 20000")


def test_self_play_says_that_the_learning_team_has_left(warned):
    stream = Stream(teams=[("A", 0), ("B", 1)])
    stream.opponents = {"B"}
    stream.play(5000, "B")

    assert_warned(warned, "waiting for 'A'")


@pytest.mark.parametrize(("listed", "words"), [("AB", "'B' is in the config"), ("ABCD", None)])
def test_a_listed_behavior_that_never_asked_is_named_at_the_end(listed, words, warned):
    stream = Stream(listed=listed)
    stream.play(2000)
    stream.diagnosis.close()

    assert_warned(warned, words)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (BehaviorSpec((EYES,), ActionSpec()), "has no actions"),
        (BehaviorSpec((SensorSpec("empty", (0,)),), ActionSpec(1)), "observes nothing"),
    ],
)
def test_a_behavior_without_actions_or_senses_is_refused(spec, words):
    key = TeamKey("Statue")

    with pytest.raises(ConfigError, match=f"'Statue' {words}.*Behavior Parameters"):
        Stream().diagnosis.meet(Rollout(new_teams={key: spec}, new_agents={key: 1}))
