"""A trainer of a changed scene starts as the old one left off."""

import logging
import shutil

import attrs
import numpy as np
import pytest
import tensorflow as tf
import yaml

from kerasrl.data.batches import Transitions
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.export.runtimes import load_model
from kerasrl.learners.protocol import DemonstrationCache
from kerasrl.networks.distributions import flat_actions
from kerasrl.networks.growth.readings import ReadingRecord
from kerasrl.networks.rescaling import update_keeping_outputs
from kerasrl.run.starting import weights
from kerasrl.run.trainer import Trainer
from kerasrl.settings import CheckpointSettings, behavior_from_dict
from kerasrl.store.checkpoint import VariableWriter, open_checkpoint, write_checkpoint
from kerasrl.store.mlagents_runs import open_torch_checkpoint
from kerasrl.store.resuming import CannotResume
from kerasrl.system.plugins import named_code, trust
from tests.data.tables import Segment, make_table
from tests.learners.rewards.examples import experience, write_demo
from tests.networks.examples import CAMERA, ENTITIES, GOAL, VECTOR, random_observations
from tests.run.starting.test_mlagents_variables import HIDDEN, SENSOR, layer, linear, swish
from tests.store.mlagents.torch_writer import archive, entries

ROWS = 4
RAYS = SensorSpec("rays", (3,))
WIDER = attrs.evolve(VECTOR, shape=(7,))
OLD = BehaviorSpec((VECTOR,), ActionSpec(2, (3,)))
GROWN = BehaviorSpec((RAYS, WIDER), ActionSpec(3, (4, 2)))
MEMORY = {"memory": {"memory_size": 6, "sequence_length": 2}}


def make(spec, trainer_type="ppo", network=None, *, seed=1, **other):
    network = {"hidden_units": 8, "normalize": True} | (network or {})
    sizes = {"buffer_size": 512, "batch_size": 8}
    sizes |= {"critic_units": 8} if trainer_type == "auto" else {}
    given = {"trainer_type": trainer_type, "network_settings": network, "hyperparameters": sizes}
    trust(*named_code(given))
    return Trainer(
        "A",
        spec,
        behavior_from_dict(given | other),
        seed=seed,
        learns=True,
        demonstrations=DemonstrationCache(),
        should_stop=lambda: False,
        is_pretrained=seed != 1,
    )


@pytest.fixture
def save(tmp_path):
    def as_if_trained(trainer, state_of=Trainer.state):
        rng = np.random.default_rng(0)
        for name, variable in trainer.variables.items():
            shape = variable.shape
            if name.endswith(("/count", "/steps")):
                variable.assign(10**6)
            elif variable.dtype.is_floating and shape.rank:
                fan_in = np.prod(shape[:-1]) if shape.rank > 1 else 4
                drawn = rng.standard_normal(shape) / np.sqrt(max(fan_in, 1))
                variable.assign(0.5 + drawn**2 if name.endswith("/variance") else drawn)
        marks = {"behavior": "A", "serial": 1, "is_numbered": False, "is_best": False}
        write_checkpoint(tmp_path, state_of(trainer), VariableWriter(), **marks)
        return open_checkpoint(tmp_path)

    return as_if_trained


@pytest.fixture
def grown(save, caplog):
    def old_and_new(old_spec, new_spec, *args, **other):
        caplog.set_level(logging.INFO)
        old, new = make(old_spec, *args, **other), make(new_spec, *args, seed=2, **other)
        weights.initialize(new, save(old))
        return old, new

    return old_and_new


def seen(old, new):
    """The same moments in both scenes. What only the new one shows is large noise."""
    before = random_observations(old.sensors, ROWS)
    after = [x if x.dtype == np.uint8 else 9 * x for x in random_observations(new.sensors, ROWS, 1)]
    names = [sensor.name for sensor in new.sensors]
    for sensor, values in zip(old.sensors, before, strict=True):
        after[names.index(sensor.name)][..., : sensor.shape[-1]] = values
    return before, after


def memory(size):
    return tf.fill([ROWS, size], 0.3)


def act(trainer, observations):
    return trainer.policy(observations, None, memory(trainer.policy.memory_size))[0]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5)


def assert_quiet(caplog):
    assert not [x.message for x in caplog.records if x.levelno >= logging.WARNING]


def wider(sensor):
    return attrs.evolve(sensor, shape=(*sensor.shape[:-1], sensor.shape[-1] + 2))


@pytest.mark.parametrize(
    ("before", "after", "network"),
    [
        pytest.param([VECTOR], [RAYS, WIDER], MEMORY, id="vectors and memory"),
        pytest.param([VECTOR], [CAMERA, GOAL, ENTITIES, VECTOR], {}, id="the first of each kind"),
        pytest.param([VECTOR], [GOAL, WIDER], {"num_layers": 1}, id="a goal for a single layer"),
        pytest.param([ENTITIES], [ENTITIES, VECTOR], {}, id="a context for entities"),
        pytest.param(
            [CAMERA, GOAL, ENTITIES, VECTOR],
            [attrs.evolve(CAMERA, name="back"), *map(wider, [CAMERA, GOAL, ENTITIES, VECTOR])],
            {},
            id="more of each kind",
        ),
        pytest.param(
            [CAMERA], [wider(CAMERA)], {"vis_encode_type": "fully_connected"}, id="flat pixels"
        ),
        pytest.param(
            [VECTOR],
            [RAYS, VECTOR],
            {"encoders": {"vector": "tests.networks.examples:Gated"}},
            id="a user's encoders",
        ),
    ],
)
def test_actor_and_critic_ignore_what_is_new_but_can_learn_it(
    grown, caplog, before, after, network
):
    specs = [BehaviorSpec(tuple(sensors), OLD.actions) for sensors in (before, after)]
    old, new = grown(*specs, "ppo", network)
    then, now = seen(*specs)

    def value(trainer, observations):
        policy = trainer.policy
        return trainer.learner._critic._values(
            policy.preprocessor(observations), memory(policy.memory_size), 1
        )[0]

    with tf.GradientTape() as tape:
        found = act(new, now)
    assert_close(found.mean, act(old, then).mean)
    assert_close(found.logits[0], act(old, then).logits[0])
    assert_close(value(new, now), value(old, then))
    assert_quiet(caplog)

    trained = new.policy.body.trainable_variables
    for weight, slope in zip(trained, tape.gradient(found.mean, trained), strict=True):
        weight.assign_add(0.01 * np.sign(slope))
    others = seen(*specs)[1]
    for sensor, values in zip(after, others, strict=True):
        known = next((x.shape[-1] for x in before if x.name == sensor.name), 0)
        values[..., known:] //= 2
    assert np.abs(act(new, now).mean - act(new, others).mean).max() > 1e-4


@pytest.mark.parametrize("trainer_type", ["ppo", "sac"])
def test_new_actions_start_neutral_and_new_choices_improbable(grown, caplog, trainer_type):
    old, new = grown(OLD, GROWN, trainer_type)
    then, now = map(act, (old, new), seen(OLD, GROWN))

    assert_close(now.mean, np.pad(then.mean, [(0, 0), (0, 1)]))
    assert_close(now.log_std, np.pad(then.log_std, [(0, 0), (0, 1)]))
    assert_close(now.logits[0][:, :3], then.logits[0])
    added = tf.nn.softmax(now.logits[0]).numpy()[:, 3]
    assert 0.02 < added.min() <= added.max() <= 0.05
    assert_close(tf.nn.softmax(now.logits[1]), [[0.95, 0.05]] * ROWS)
    assert "sensor speed [7]: 5 readings became 7, as [0-4, 2 new]" in caplog.text
    assert_quiet(caplog)


def test_the_first_actions_of_a_kind_are_neutral_too(grown, caplog):
    _, new = grown(attrs.evolve(OLD, actions=ActionSpec(0, (3,))), OLD, "sac")
    found = act(new, random_observations(OLD.sensors, ROWS))
    assert not found.mean.numpy().any()
    assert not found.log_std.numpy().any()
    assert_quiet(caplog)


ACTIONS = np.random.default_rng(3).uniform(-1, 1, (ROWS, 3)).astype(np.float32)


def test_sacs_critics_keep_their_values_and_rate_a_new_choice_as_average(grown):
    old, new = grown(OLD, GROWN, "sac", MEMORY)
    then, now = seen(OLD, GROWN)
    for kind in "critics", "targets":
        before, after = (getattr(x.learner.rule, kind)[1] for x in (old, new))
        expected = before(old.policy.preprocessor(then), ACTIONS[:, :2], memory(6))[0].numpy()
        found = after(new.policy.preprocessor(now), ACTIONS, memory(6))[0]
        assert_close(found[..., :3], expected)
        assert_close(found[..., 3:], expected.mean(axis=2, keepdims=True).repeat(3, axis=2))
    assert_close(new.learner.rule.log_temperatures[:2], old.learner.rule.log_temperatures)


def test_autos_critics_keep_their_values_and_get_a_head_start(grown, caplog):
    old, new = grown(OLD, GROWN, "auto", MEMORY)

    def rate(trainer, observations, actions):
        rule = trainer.learner.agent
        return rule.targets(
            tf.concat(
                [rule._encode(trainer.policy.preprocessor(observations), memory(6), 1)[0], actions],
                1,
            )
        )

    then, now = map(rate, (old, new), seen(OLD, GROWN), (ACTIONS[:, :2], ACTIONS))

    assert_close(now[0], then[0])
    assert_close(now[1][:, :, :3], then[1])
    assert_close(now[1][:, :, 3], np.mean(then[1], axis=2))
    assert not now[1][:, :, 4:].numpy().any()
    assert new.variables["is_pretrained"].numpy() == 1
    assert new.variables["auto_optimizer/steps"].numpy() == 0
    assert not new.was_trained_on_raw_vectors
    assert_quiet(caplog)


def test_pocas_critic_reads_teammates_actions_where_they_now_lie(grown, caplog):
    old, new = grown(OLD, GROWN, "poca")
    choices = np.array([[0, 1], [1, 0], [2, 1], [2, 0]])

    def rate(trainer, observations):
        actions, own = trainer.policy.spec.actions, trainer.policy.preprocessor(observations)
        chosen = choices[:, : len(actions.branches)]
        taken = flat_actions(ACTIONS[:, : actions.continuous_size], chosen, actions)[:, None]
        mates = [x[::-1] for x in own]
        return trainer.learner._critic.network(own, mates, taken, tf.ones([ROWS, 1]), memory(0))[:2]

    assert_close(*map(rate, (old, new), seen(OLD, GROWN)))
    assert_quiet(caplog)


def test_reward_models_go_on_and_only_rnd_finds_the_new_readings_novel(grown, caplog):
    small = {"network_settings": {"hidden_units": 6, "normalize": True}}
    old, new = grown(OLD, GROWN, reward_signals={"curiosity": small, "rnd": small})
    then, now = seen(OLD, GROWN)

    def features(trainer, observations, signal, part):
        signal = trainer.learner._streams.signals[signal]
        return getattr(signal.model, part)(signal._preprocessor(observations))[0]

    for part in ("curiosity", "features"), ("rnd", "predictor"):
        assert_close(features(new, now, *part), features(old, then, *part))
    assert not np.allclose(
        features(new, now, "rnd", "target"), features(old, then, "rnd", "target")
    )
    assert_quiet(caplog)


def test_gail_judges_as_before_and_standardizes_new_readings_by_the_expert(save, tmp_path, caplog):
    def trainer(spec, name):
        demo = write_demo(tmp_path / name, experience(spec, around=4.0), spec)
        gail = {"demo_path": demo, "use_actions": True, "network_settings": {"normalize": True}}
        return make(spec, reward_signals={"gail": gail})

    old, new = trainer(OLD, "old.demo"), trainer(GROWN, "new.demo")
    caplog.clear()
    weights.initialize(new, save(old))

    def rewards(trainer, observations):
        spec = trainer.policy.spec.actions
        actions = ACTIONS[:, : spec.continuous_size]
        choices, ends = np.ones((ROWS, len(spec.branches)), np.int32), np.float32([0, 1, 1, 0])
        batch = Transitions(observations, observations, actions, choices, ends, tf.ones(ROWS))
        return trainer.learner._streams.signals["gail"].rewards(batch)

    assert_close(*map(rewards, (old, new), seen(OLD, GROWN)))
    mean = new.variables["rewards/gail/preprocessor/normalizer_1/mean"]
    np.testing.assert_allclose(mean[5:], 4, atol=0.2)
    assert_quiet(caplog)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_reading_that_never_varied_is_ignored_when_it_does(save, normalize):
    old, new = (make(OLD, "ppo", {"normalize": normalize}, seed=seed) for seed in (1, 2))
    steps, record = make_table([Segment(9)], OLD), ReadingRecord(OLD)
    steps.rows.observations[0][:, 3:] = [0, 2]
    record.add(steps)

    def with_spare_readings(trainer):
        for normalizer in trainer.policy.preprocessor.normalizers.values():
            normalizer.mean.assign([0, 0, 0, 0, 2])
        return attrs.evolve(trainer.state(), arrays=record.arrays())

    weights.initialize(new, save(old, with_spare_readings))

    then, now = steps.rows.observations[0][:ROWS], steps.rows.observations[0][:ROWS].copy()
    now[:, 3:] = [5, -7]
    assert_close(act(new, [now]).mean, act(old, [then]).mean)


def test_an_earlier_version_of_a_learner_is_upgraded_and_what_it_lacks_starts_afresh(save, caplog):
    old, new = make(OLD, "auto"), make(OLD, "auto", seed=2)
    untrained = new.variables["critics/kernel"].numpy()

    def as_version_1(trainer):
        variables = trainer.variables | {"cloning_updates": tf.Variable(3.0)}
        for name in "cloned_steps", "critics/kernel", "policy/head/temperatures":
            del variables[name]
        return attrs.evolve(trainer.state(), variables=variables, learner_version=1)

    saved = save(old, as_version_1)
    weights.resume(new, saved, CheckpointSettings())

    assert new.variables["cloned_steps"].numpy() == 12
    np.testing.assert_array_equal(new.variables["critics/kernel"], untrained)
    np.testing.assert_array_equal(new.variables["critics/bias"], old.variables["critics/bias"])
    assert_quiet(caplog)
    with pytest.raises(CheckpointError, match="version 99 of its learner"):
        weights.resume(new, attrs.evolve(saved, learner_version=99), CheckpointSettings())


def test_new_readings_get_statistics_of_their_own(grown):
    old, new = grown(OLD, GROWN)
    normalizer = new.policy.preprocessor.normalizers[1]

    for value in 10.0, 30.0:
        normalizer.update(np.full((2, 7), value))

    # 10, 10, 30, 30 have a mean of 20 and a variance of 100, to which 1 / 4 is added.
    for mean, deviation in normalizer.moments(), normalizer.read_moments():
        assert_close([mean[5:], deviation[5:]], [[20, 20], [100.25**0.5] * 2])
        np.testing.assert_allclose(mean[:5], old.policy.preprocessor.normalizers[0].mean, atol=1e-3)


def test_what_is_removed_is_as_if_it_stayed_at_its_mean(grown, caplog):
    larger = attrs.evolve(GROWN, sensors=(GOAL, RAYS, WIDER))
    old, new = grown(larger, OLD)
    now, then = seen(OLD, larger)
    for index, normalizer in old.policy.preprocessor.normalizers.items():
        first = 5 if index == 2 else 0
        then[index][:, first:] = normalizer.mean.numpy()[first:]

    assert_close(act(new, now).mean, act(old, then).mean[:, :2])
    assert_close(act(new, now).logits[0], act(old, then).logits[0][:, :3])
    assert (
        "has lost sensor goal [2], sensor rays [3], readings [5-6] of sensor speed" in caplog.text
    )
    assert "afresh" not in caplog.text


@pytest.mark.parametrize(
    ("before", "after", "network", "reason"),
    [
        ([CAMERA], [attrs.evolve(CAMERA, shape=(24, 28, 3))], {}, "another resolution"),
        ([ENTITIES], [ENTITIES, SensorSpec("more", (2, 2))], {}, "share one attention"),
        ([VECTOR], [VECTOR], {"hidden_units": 9}, "do not fit today's network_settings"),
        ([VECTOR], [WIDER], {"activation": "relu"}, "do not fit today's network_settings"),
        ([VECTOR], [WIDER], {"hidden_units": 9}, "do not fit today's network_settings"),
    ],
)
def test_a_loss_of_skill_is_said_loudly(save, caplog, before, after, network, reason):
    caplog.set_level(logging.INFO)
    saved = save(make(BehaviorSpec(tuple(before), OLD.actions)))
    weights.initialize(make(BehaviorSpec(tuple(after), OLD.actions), "ppo", network), saved)
    assert "THE OLD SKILL OF 'A' COULD NOT BE KEPT" in caplog.text
    assert reason in caplog.text


def test_a_resume_is_refused_even_if_every_weight_would_fit(save, tmp_path):
    def trainer(*sizes):
        sensors = tuple(SensorSpec(name, (x,)) for name, x in zip("ab", sizes, strict=True))
        return make(BehaviorSpec(sensors, OLD.actions), "ppo", {"normalize": False})

    saved, run = save(trainer(2, 3)), CheckpointSettings(run_id="old", results_dir=str(tmp_path))
    (tmp_path / "old-2").mkdir()
    with pytest.raises(CannotResume, match="--run-id old-3 --initialize-from old"):
        weights.resume(trainer(1, 4), saved, run)


def their_ppo(folder, *, normalize):
    """A checkpoint for OLD, and its actions in the game's units and its logits, in NumPy."""
    head = "action_model._continuous_distribution"
    state = layer(f"{HIDDEN}.seq_layers.0", 8, 5) | layer(f"{HIDDEN}.seq_layers.2", 8, 8)
    state |= layer(f"{head}.mu", 2, 8) | {f"{head}.log_sigma": np.full((1, 2), -1.0)}
    state |= layer(branch := "action_model._discrete_distribution.branches.0", 3, 8)
    if normalize:
        state[f"{SENSOR}.0.normalizer.normalization_steps"] = np.array(100)
        state[f"{SENSOR}.0.normalizer.running_mean"] = np.full(5, 0.5)
        state[f"{SENSOR}.0.normalizer.running_variance"] = np.full(5, 400.0)
    (folder / "checkpoint.pt").write_bytes(archive(entries({"Policy": state})))

    def play(x):
        x = (x - 0.5) / 2 if normalize else x
        for index in 0, 2:
            x = swish(linear(state, f"{HIDDEN}.seq_layers.{index}", x))
        return linear(state, f"{head}.mu", x) / 3, linear(state, branch, x)

    return folder / "checkpoint.pt", play


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("spec", [OLD, GROWN], ids=["same", "grown"])
def test_auto_starts_with_the_actions_of_ml_agents_ppo(tmp_path, caplog, normalize, spec):
    checkpoint, play = their_ppo(tmp_path, normalize=normalize)
    trainer = make(spec, "auto", seed=2)
    weights.initialize(trainer, open_torch_checkpoint(checkpoint, "A", trainer.settings))
    (then,), now = seen(OLD, spec)
    assert trainer.was_trained_on_raw_vectors != normalize

    for _ in range(2):  # The second time, its normalizers have moved.
        found = act(trainer, now)
        assert_close(found.mean[:, :2], play(then)[0])  # Before the tanh.
        assert_close(np.exp(found.log_std[:, :2]), np.full((ROWS, 2), np.exp(-1) / 3))
        assert_close(found.logits[0][:, :3], play(then)[1])
        for index, rows in enumerate([] if normalize else now):
            update_keeping_outputs(trainer.policy, index, rows)
    assert_quiet(caplog)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"hidden_units": 6}, r"dense_0/kernel was \[5, 8\] and is now \[5, 6\]"),
        ({"num_layers": 3}, "dense_2/kernel was absent"),
        ({"normalize": True}, "normalizer_0/mean was absent"),
    ],
)
def test_another_network_than_ml_agents_is_refused_untouched(tmp_path, network, message):
    trainer = make(OLD, "ppo", {"normalize": False} | network)
    theirs = open_torch_checkpoint(their_ppo(tmp_path, normalize=False)[0], "A", trainer.settings)
    with pytest.raises(ConfigError, match=message):
        weights.initialize(trainer, theirs)
    assert not trainer.policy.head.choices.bias.numpy().any()


def test_auto_keeps_a_policy_of_raw_goals_and_of_entities(save, caplog):
    sensors = (attrs.evolve(RAYS, is_goal=True), ENTITIES, VECTOR, GOAL)
    spec = BehaviorSpec(sensors, OLD.actions)
    old, new = make(spec, "ppo", {"normalize": False}), make(spec, "auto", seed=2)
    weights.initialize(new, save(old))
    observations = random_observations(sensors, ROWS)

    for index in new.policy.preprocessor.normalizers:
        update_keeping_outputs(new.policy, index, 2 * observations[index] + 1)

    assert new.was_trained_on_raw_vectors
    assert_close(act(new, observations).mean, act(old, observations).mean / 3)
    assert "COULD NOT" not in caplog.text


def game_actions(trainer, observations, noise=0.0):
    found = act(trainer, observations)
    actions, _ = found.sample_continuous(tf.fill(found.mean.shape, noise))
    return trainer.policy.to_environment(actions).numpy()


@pytest.mark.parametrize("unscaled", [False, True])
def test_auto_plays_a_ppo_policy_at_full_strength_also_after_an_outlier(save, caplog, unscaled):
    old, new = make(OLD, "ppo", {"unscaled_actions": unscaled}), make(OLD, "auto", seed=2)
    saved = save(old, with_a_push)
    weights.initialize(new, saved)
    steps = make_table([Segment(9)], OLD)
    steps.rows.observations[0][0] = 100

    for trainer in old, new:
        trainer.take_experience(steps, 0)

    observations = random_observations(OLD.sensors, ROWS)
    assert (game_actions(new, observations)[:, 0] == 1).all()
    for noise in -1.0, 0.0, 1.0:
        found, expected = (game_actions(x, observations, noise) for x in (new, old))
        np.testing.assert_allclose(found, expected, atol=0.006)  # 8 tanh(1 / 8) is 0.995.
    assert_quiet(caplog)


def with_a_push(trainer):
    """The first action lies beyond its upper bound."""
    trainer.policy.head.mean.bias.assign([6.0, 0.0])
    return trainer.state()


def test_sac_says_that_it_weakens_a_ppo_policys_actions(save, caplog):
    weights.initialize(make(OLD, "sac", seed=2), save(make(OLD)))
    assert "sac passes its actions through a tanh" in caplog.text


@pytest.mark.parametrize("run", ["Balance", "Balance-sac", "Grid", "Pick", "Recall", "Rescue"])
def test_a_real_ml_agents_run_grows(real, tmp_path, caplog, run):
    name = run.partition("-")[0]
    folder = shutil.copytree(real / "runs" / run, tmp_path / run, copy_function=shutil.copyfile)
    given = yaml.safe_load((folder / "configuration.yaml").read_bytes())["behaviors"][name]
    spec = load_model(folder / f"{name}.onnx").spec
    sensors = [
        attrs.evolve(x, name=f"s{i}", is_goal=name == "Grid" and i == 1)
        for i, x in enumerate(spec.sensors)
    ]
    size, branches = spec.actions.continuous_size, spec.actions.branches
    before = BehaviorSpec(tuple(sensors), spec.actions)
    after = BehaviorSpec((SensorSpec("a", (1,)), *sensors), ActionSpec(size + 1, (*branches, 7)))
    old, new = (make(x, given["trainer_type"], given["network_settings"]) for x in (before, after))
    for trainer in old, new:
        theirs = open_torch_checkpoint(folder / name / "checkpoint.pt", name, trainer.settings)
        weights.initialize(trainer, theirs)

    then, now = map(act, (old, new), seen(before, after))
    for found, expected in zip(now.logits, then.logits, strict=False):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    if size:
        assert_close(now.mean[:, :size], then.mean)
    for key in old.variables.keys() & {"critic/heads/extrinsic/bias"}:
        assert new.variables[key].numpy() == old.variables[key].numpy() != 0
    assert_quiet(caplog)
