import functools

import attrs
import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.data.game_change import GameChange
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.learners.auto.batches import shift_images
from kerasrl.learners.auto.critics import CategoricalCritics, ReturnScale, Team
from kerasrl.networks.losses import n_step_rewards
from kerasrl.networks.rescaling import update_keeping_outputs
from tests.data.tables import Segment, make_table
from tests.learners.bench import Bench, behavior, make_setup
from tests.learners.sessions import Session
from tests.reliability.commands import weights
from tests.tasks import Quiz, Seesaw

SPEC = BehaviorSpec((SensorSpec("row", (1,)),), ActionSpec(0, (2,)))


def auto(network=None, *, steps, gamma=0.9, **given):
    given = {"batch_size": 32, "critic_units": 32, "buffer_init_steps": 100} | given
    network = {"hidden_units": 16} | (network or {})
    return behavior("auto", network, gamma=gamma, other={"max_steps": steps}, **given)


def warming_up(settings, *tables, spec=SPEC, step=0, **fields):
    """A bench that has seen these tables, and has taken no gradient step."""
    bench = Bench(settings, spec, **fields)
    bench.learner._feed.warm_up_left = 10**9
    for table in tables:
        bench.learn(table, step)
    return bench


def minibatch(learner):
    return tf.nest.map_structure(lambda x: tf.constant(x[0]), learner._draw(None, slice(0, 1)))


def joined(learner, batch, gamma):
    """Each window's scaled reward and discount."""
    rewards = learner._scaled_rewards(batch)
    return n_step_rewards(rewards, batch.valid, batch.terminated, gamma=gamma)


@pytest.mark.parametrize(
    ("other", "is_outdated", "oldest"),
    [({}, False, 0), ({}, True, 2), ({"self_play": {"save_steps": 4000, "window": 4}}, False, 1)],
    ids=["one task", "a new lesson", "self-play"],
)
@pytest.mark.parametrize("capacity", [99_000, 17_000], ids=["with room", "wrapped around"])
def test_stale_experience_is_not_drawn(other, is_outdated, oldest, capacity):
    learner = Bench(behavior("auto", other=other, buffer_size=capacity), SPEC).learner
    for age, rows in enumerate([5000, 6000, 9000, 1000]):
        table = make_table([Segment(9)] * (rows // 10), SPEC)
        table.rows.observations[0][:] = age
        if is_outdated and age == 3:
            learner.adapt(GameChange(cause="lesson"))
        learner.store(table)

    drawn = learner._draw(None, slice(0, 32)).observations[0]

    assert np.unique(drawn).tolist() == list(range(oldest, 4))


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_three_rewards_are_summed_on_one_scale_and_only_a_true_end_cuts_the_rest_off(unit):
    segments = [
        Segment(2, episode=1),
        Segment(1, "truncated"),
        Segment(2, "terminated", 1, began=2),
    ]
    table = make_table(segments, SPEC)
    table.rows.observations[0][:, 0] = [0, 1, 2, 5, 6, 2, 3, 4]
    table.rows.rewards[:] = np.array([0, 0, 0, 0, 0, 0, 8, 0]) * unit
    table.rows.group_rewards[:] = np.array([0, 0, 0, 8, 0, 0, 0, 0]) * unit
    learner = warming_up(auto(steps=1, gamma=0.5, batch_size=64), table).learner

    batch = minibatch(learner)
    rewards, discounts = joined(learner, batch, 0.5)

    # The returns so far are 0, 0, 0, 8 and 8. Their deviation, √15.36, exceeds 8 / 5.
    seen = batch.observations[0]
    found = np.unique(np.hstack([seen[:, 0], rewards * 15.36**0.5, discounts, seen[:, 1]]), axis=0)
    expected = [[0, 0, 0.125, 3], [1, 2, 0, 4], [2, 4, 0, 4], [3, 8, 0, 4], [5, 8, 0.5, 6]]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_new_critics_tell_two_large_readings_apart():
    critics = CategoricalCritics(1, 2, members=1, units=64, bins=11, seed=0, teammate_inputs=1)

    two, three = critics(tf.constant([[6.25], [8.0]]))[0].numpy()[0]

    assert np.std(two - three) > 0.02 * np.std(two)


def test_a_goal_gates_the_critics_first_layer():
    critics = CategoricalCritics(
        2, 0, members=1, units=2, bins=2, seed=0, teammate_inputs=1, goal_columns=[1]
    )
    given = {"kernel_0": 0, "gated_kernel": [[1, -1], [0, 0]], "gate_kernel": [[1, 1]]}
    for weight in critics.weights:
        value = (given | {"kernel_1": np.eye(2), "kernel": np.eye(2)}).get(weight.name, weight)
        weight.assign(np.broadcast_to(value, weight.shape))

    logits, _ = critics(tf.constant([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]))

    # The first layer has (xg, −xg), so the first unit alone fires where x and the goal g agree.
    np.testing.assert_allclose(logits[0], [[1, 0], [0, 1], [0, 1], [1, 0]], atol=1e-3)


def test_the_critics_see_the_teammates_that_are_there_in_any_order():
    critics = CategoricalCritics(1, 0, members=2, units=4, bins=2, seed=0, teammate_inputs=1)
    for weight in critics.weights:
        weight.assign(np.random.default_rng(0).normal(size=weight.shape))
    teammates = tf.constant([[1.0], [2], [9], [2], [7], [1], [1], [3], [9], [5], [5], [5]])
    is_there = tf.constant([[1.0, 1, 0], [1, 0, 1], [1, 1, 0], [0, 0, 0]])

    logits = critics(tf.ones([4, 1]), Team(teammates, is_there))[0].numpy()

    np.testing.assert_allclose(logits[:, 0], logits[:, 1], atol=1e-5)
    assert not np.allclose(logits[:, 0], logits[:, 2], atol=1e-3)
    np.testing.assert_allclose(logits[:, 3], critics(tf.ones([1, 1]))[0][:, 0], atol=1e-5)


def test_a_member_that_leaves_goes_on_in_its_teammates_rows():
    table = make_table([Segment(1, "terminated", group=1), Segment(2, "terminated", group=1)], SPEC)
    table.rows.observations[0][:, 0] = [10, 11, 20, 21, 22]
    table.rows.rewards[:], table.rows.group_rewards[:] = 0, [0, 0, 0, 1, 0]
    learner = warming_up(auto(steps=1, gamma=0.5), table).learner

    batch = minibatch(learner)

    seen, (teammates, is_there) = batch.observations[0], batch.teammates
    _, discounts = joined(learner, batch, 0.5)
    columns = seen[:, 0], teammates[0][:, 0, 0] * is_there[:, 0], discounts, seen[:, 1]
    expected = [[10, 20, 0.5, 21], [20, 10, 0, 22], [21, 0, 0, 22]]
    np.testing.assert_array_equal(np.unique(np.hstack(columns), axis=0), expected)


def test_an_image_is_shifted_as_a_whole_and_its_edges_repeat():
    image = np.arange(9, dtype=np.uint8).reshape(1, 3, 3, 1)

    shifted = shift_images(image.repeat(200, 0), 1, np.random.default_rng(0))[..., 0]

    moves = [0, 0, 1], [0, 1, 2], [1, 2, 2]
    expected = [3 * np.array(down)[:, None] + right for down in moves for right in moves]
    np.testing.assert_array_equal(np.unique(shifted, axis=0), np.unique(expected, axis=0))


@pytest.mark.parametrize("can_relabel", [True, False])
def test_after_an_edit_old_steps_get_their_new_rewards_or_are_dropped(can_relabel):
    old, new = (make_table([Segment(1, "terminated")] * 8, SPEC) for _ in "ab")
    for table, place, reward in (old, 0, 1.0), (new, 1, -10.0):
        table.rows.observations[0][:], table.rows.group_rewards[:] = place, 0
        table.rows.rewards[:] = reward * table.is_step
    learner = warming_up(auto(steps=1), old, new).learner

    def relabel(steps):
        return -10 * steps.rewards, np.ones(len(steps.rewards), bool)

    learner.adapt(
        GameChange(new_steps=8, rewards_changed=True, relabel=relabel if can_relabel else None)
    )

    batch = minibatch(learner)
    assert np.unique(batch.observations[0]).tolist() == ([0, 1] if can_relabel else [1])
    np.testing.assert_array_equal(batch.rewards, -10)
    np.testing.assert_allclose(learner._scaled_rewards(batch), -5, rtol=1e-5)


def test_after_a_reversal_it_starts_with_new_weights_and_the_new_steps_alone():
    old, new = (make_table([Segment(1, "terminated")] * 8, SPEC) for _ in "ab")
    old.rows.observations[0][:], new.rows.observations[0][:] = 0, 1
    learner = warming_up(auto(steps=1), old, new).learner
    trained = learner.variables()["critics/kernel_1"].numpy()

    def relabel(steps):
        return -steps.rewards, np.ones(len(steps.rewards), bool)

    learner.adapt(GameChange(new_steps=8, rewards_changed=True, is_reversal=True, relabel=relabel))

    assert np.unique(minibatch(learner).observations[0]).tolist() == [1]
    assert not np.allclose(learner.variables()["critics/kernel_1"], trained)


@pytest.mark.parametrize("reward", [1.0, -1.0])
@pytest.mark.parametrize(
    ("end", "episodes", "expected"),
    [
        # The returns so far are 1 and 1.99, but a reward that never ends is worth 1 / (1 − 0.99).
        ("truncated", 250, 100 / 5),
        ("terminated", 250, 0.495),
        pytest.param("truncated", 3, 0.495, id="a few interruptions prove nothing"),
    ],
)
def test_the_scale_has_room_for_what_lies_past_a_time_limit(reward, end, episodes, expected):
    scale, table = ReturnScale(0.99), make_table([Segment(2, end)] * episodes, SPEC)

    scale.update(table, reward * table.is_step)

    assert float(scale()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("readings", "actions", "ratio"),
    [
        pytest.param(4, ActionSpec(0, (2,)), 5, id="choices, with Muon"),
        pytest.param(40, ActionSpec(0, (2,)), 3, id="choices, without"),
        pytest.param(4, ActionSpec(1, ()), 3, id="steering"),
        pytest.param(40, ActionSpec(4, ()), 2, id="legs"),
    ],
)
def test_a_small_network_takes_as_many_updates_as_pay(readings, actions, ratio):
    spec = BehaviorSpec((SensorSpec("row", (readings,)),), actions)

    bench = warming_up(auto(steps=1), make_table([Segment(2)], spec), spec=spec)

    assert bench.learner._feed.ratio.steps_per_update == ratio


class Wage(keras.Model):
    def __init__(self, spec):
        super().__init__()

    def rewards(self, batch):
        return tf.ones_like(batch.valid)

    def training_loss(self, batch, seed):
        return tf.constant(0.0), {}


def test_a_signal_with_a_shorter_horizon_keeps_its_worth():
    wage = {"import_path": "tests.learners.auto.test_learner:Wage", "gamma": 0.9, "strength": 2.0}
    signals = {"reward_signals": {"extrinsic": {"gamma": 0.99}, "wage": wage}}
    table = make_table([Segment(1, "truncated")], SPEC)
    table.rows.rewards[:], table.rows.group_rewards[:] = [1, 0], 0

    bench = warming_up(behavior("auto", other=signals), table)

    # 2 a step is worth 20 under its own γ, and so is 0.2 a step under 0.99.
    assert bench.values()["largest_return"] == pytest.approx(1.2, rel=1e-4)
    np.testing.assert_allclose(bench.learner._scaled_rewards(minibatch(bench.learner)), 5, 1e-4)


def test_a_policy_of_raw_vectors_acts_as_it_did_while_its_normalizers_move():
    sensors = (SensorSpec("near", (2,)), SensorSpec("far", (3,)))
    policy = make_setup(auto(steps=1), BehaviorSpec(sensors, SPEC.actions)).policy
    rng = np.random.default_rng(0)
    seen = [rng.normal(1, 0.5, (50, 2)), rng.normal(-2, 0.5, (50, 3))]
    raw = [tf.constant(values, tf.float32) for values in seen]
    expected = policy.body(raw)[0]

    for rows in slice(0, 20), slice(20, 50):
        for index, values in enumerate(seen):
            update_keeping_outputs(policy, index, values[rows])

    np.testing.assert_allclose(policy.body(policy.preprocessor(raw))[0], expected, atol=1e-5)
    np.testing.assert_allclose(policy.preprocessor.normalizers[1].mean, seen[1].mean(axis=0))


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(BehaviorSpec((SensorSpec("none", (0,)),), SPEC.actions), id="no readings"),
        pytest.param(BehaviorSpec(SPEC.sensors, ActionSpec(1, (1, 3))), id="a single choice"),
    ],
)
def test_a_degenerate_game_without_rewards_skips_no_step(spec):
    bench = Bench(auto(steps=99, batch_size=8, buffer_init_steps=0, steps_per_update=4), spec)
    table = make_table([Segment(6, "terminated"), Segment(3)], spec)
    table.rows.rewards[:] = table.rows.group_rewards[:] = 0

    metrics = bench.learn(table)

    assert bench.values()["auto_optimizer/steps"] == 2
    assert np.isfinite(list(metrics.values())).all()


@pytest.mark.slow
def test_a_ppo_policy_keeps_its_skill(tmp_path):
    game = functools.partial(Quiz, offset=3.0)
    ppo = behavior("ppo", {"hidden_units": 16}, batch_size=64, buffer_size=256, learning_rate=0.01)
    config = {"default_settings": ppo, "env_settings": {"num_areas": 8}}
    kerasrl.train(config, game, results_dir=tmp_path, run_id="old", seed=1, max_steps=8000)
    config["default_settings"] = attrs.evolve(auto(steps=5000), summary_freq=500)
    config["checkpoint_settings"] = {"initialize_from": "old"}
    summaries = []

    kerasrl.train(config, game, results_dir=tmp_path, seed=1, callback=summaries.append)

    assert min(x.scalars["Environment/Cumulative Reward"] for x in summaries) > 0.85


@pytest.mark.slow
def test_values_reach_the_known_ones_through_time_limits():
    trainer = Session(Seesaw, auto(steps=4000, gamma=0.5)).train().trainer

    trainer.summarize(0, 0.0)
    trainer.learner._feed.ratio.unspent += 400
    trainer.learn()

    # The states are worth 4/3 and 2/3. An episode pays 1, 0, 1 or 0, 1, 0, so its returns so far
    # are 1, 0.5, 1.25 or 0, 1, 0.5, whose deviation of 0.419 is the scale.
    value = trainer.summarize(0, 0.0).scalars["Policy/Scaled Value"]
    assert value == pytest.approx(1 / 0.419, rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answers", "task", "network"),
    [
        pytest.param(
            {"vector": "continuous", "goal": "discrete"},
            {"masks": True, "offset": 500.0, "prize": 1000.0},
            {},
            id="mixed, masks, a goal, any scale",
        ),
        pytest.param({"camera": "discrete", "entities": "discrete"}, {}, {}, id="camera, entities"),
        pytest.param(
            {"vector": "discrete"},
            {"delay": 2},
            {"memory": {"memory_size": 16, "sequence_length": 3}},
            id="memory",
        ),
    ],
)
def test_a_quiz_is_solved(answers, task, network):
    settings = auto(network, steps=2000)

    score = Session(functools.partial(Quiz, answers, **task), settings).train().score()

    assert score > 0.9 * task.get("prize", 1)


@pytest.mark.slow
def test_a_seed_fixes_a_run_though_learning_overlaps_play_and_a_resume_needs_no_warm_up(tmp_path):
    config = {"default_settings": auto(steps=800), "env_settings": {"num_areas": 8}}
    train = functools.partial(kerasrl.train, config, Quiz, results_dir=tmp_path, seed=1)

    first, second = (weights(train(run_id=run).path) for run in "ab")
    resumed = train(run_id="b", resume=True, max_steps=1100)

    np.testing.assert_equal(first, second)
    assert first["auto_optimizer/steps"] > 100
    # One update for every five steps after the warm-up, but for those of the last round.
    steps = resumed.behaviors["Quiz"].step
    assert (steps - 100 - 136) / 5 <= weights(resumed.path)["auto_optimizer/steps"] < steps / 5
