import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.data.batches import Chunks
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.learners.bc.learner import hold_out
from kerasrl.learners.protocol import DemonstrationCache
from kerasrl.store.finding import find_checkpoint
from tests.learners.reach import BEST_SCORE, Reach, record_expert, score, train
from tests.learners.rewards.examples import (
    SMALL,
    SPEC,
    experience,
    make_setup,
    reported,
    with_rows,
    write_demo,
)

QUICK = {"batch_size": 32, "batches_per_epoch": 50, "learning_rate": 0.01}


def make_offline(path, table, spec=SPEC, network=SMALL, **hyperparameters):
    setup = make_setup(
        spec,
        trainer_type="bc",
        demo_path=write_demo(path / "expert.demo", table, spec),
        hyperparameters=QUICK | hyperparameters,
        network_settings=network,
    )
    return setup.settings.algorithm.make_learner(setup), setup


@pytest.mark.parametrize(
    ("episodes", "share", "expected"),
    [
        pytest.param(10, 0.2, [4, 5, 14, 15], id="whole episodes, spread out"),
        pytest.param(5, 0.01, [4, 5], id="at least one"),
        pytest.param(5, 0.99, [0, 1, 2, 3, 6, 7, 8, 9], id="never all"),
        pytest.param(4, 0.4, [5, 6, 7], id="too few episodes: the end"),
        pytest.param(10, 0.0, [], id="none"),
        pytest.param(1, 0.0, [], id="none of one episode"),
    ],
)
def test_what_is_held_out(episodes, share, expected):
    chunks = Chunks.cut(experience(episodes=episodes, length=2), 1)

    assert np.flatnonzero(hold_out(chunks, share)).tolist() == expected


def test_validation_by_hand(tmp_path):
    spec = BehaviorSpec(SPEC.sensors, ActionSpec(1, (3,), low=(0.0,), high=(8.0,)))
    table = experience(spec, episodes=5, length=4)
    held_out = slice(10, 14)
    table.rows.continuous_actions[held_out, 0] = 1, 1, 5, 5
    table.rows.discrete_actions[held_out, 0] = 0, 2, 2, 2
    table.rows.observations[0][held_out] = 1000
    learner, setup = make_offline(tmp_path, table, spec)
    head = setup.policy.head
    head.mean.set_weights([np.zeros((8, 1)), np.zeros(1)])  # The middle of the range: 4.
    head.choices.set_weights([np.zeros((8, 3)), np.log([0.5, 0.25, 0.25])])

    assert learner.validate() == pytest.approx(
        {
            "Validation/Continuous Error": (9 + 9 + 1 + 1) / 4,
            "Validation/Continuous Error Of Best Constant": 2**2,
            "Validation/Discrete Error": 0.75,
            "Validation/Discrete Error Of Best Constant": 0.25,
            "Losses/Validation Loss": 5 * (3 / 4) ** 2 + (np.log(2) + 3 * np.log(4)) / 4,
        },
        rel=1e-5,
    )
    assert np.max(setup.policy.preprocessor.normalizers[0].mean) < 1


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_step_is_a_transition_trained_on_and_never_padding(tmp_path):
    network = SMALL | {"memory": {"sequence_length": 4, "memory_size": 4}}
    learner, setup = make_offline(tmp_path, experience(length=3), network=network)

    # A minibatch is 8 sequences of 3 steps.
    assert learner.learn(0) == 50 * 8 * 3
    assert learner.learn(setup.settings.max_steps - 25) == 2 * 8 * 3


def test_sequences_start_from_the_memory_that_play_would_leave(tmp_path):
    network = SMALL | {"memory": {"sequence_length": 2, "memory_size": 4}}
    table = experience(episodes=5, length=6)
    learner, setup = make_offline(tmp_path, table, network=network)
    learner.restore({"updates": 1}, {})

    memory, losses = np.zeros((1, 4), np.float32), []
    for row in range(14, 20):  # The episode that is held out.
        step = table.rows[row : row + 1]
        distribution, memory = setup.policy(step.observations, memory=memory)
        losses.append(np.square(distribution.mean / 3 - step.continuous_actions))

    assert learner.validate()["Validation/Continuous Error"] == pytest.approx(np.mean(losses))


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_masked_choice_is_not_one_that_the_expert_turned_down(tmp_path):
    # The expert takes choice 0 whenever it may, which is rarely.
    spec = BehaviorSpec(SPEC.sensors, ActionSpec(0, (2,)))
    table = experience(spec, episodes=10, length=9)
    is_allowed = np.arange(len(table.rows)) % 5 == 0
    table.rows.action_masks[:, 0], table.rows.discrete_actions[:, 0] = is_allowed, ~is_allowed
    learner, setup = make_offline(tmp_path, table, spec)

    learner.learn(0)

    assert reported(setup)["Validation/Discrete Error"] == 0


@pytest.mark.slow
def test_every_kind_of_sensor_is_learned_from(tmp_path):
    sensors = (
        SensorSpec("camera", (20, 20, 1), "uint8"),
        SensorSpec("others", (3, 2)),
        SensorSpec("goal", (1,), is_goal=True),
        SensorSpec("speed", (1,)),
    )
    spec = BehaviorSpec(sensors, ActionSpec(1, (2, 2, 2)))
    table = experience(spec, episodes=40)
    camera, others, goal, speed = table.rows.observations
    choices = table.rows.discrete_actions
    camera[:] = 255 * choices[:, 0, None, None, None]
    others[:, 0, 0], others[:, 1:] = 4 * choices[:, 1] - 2, 0
    goal[:, 0] = 2 * choices[:, 2] - 1
    table = with_rows(table, continuous_actions=speed)
    network = {"hidden_units": 32, "num_layers": 2, "normalize": True}
    learner, setup = make_offline(
        tmp_path, table, spec, network, learning_rate=0.003, batches_per_epoch=250
    )

    learner.learn(0)

    figures = reported(setup)
    assert figures["Validation/Discrete Error"] == 0
    best_constant = figures["Validation/Continuous Error Of Best Constant"]
    assert figures["Validation/Continuous Error"] < best_constant / 4


def test_bounds_widen_only_where_the_recording_states_none(tmp_path):
    unity = BehaviorSpec(SPEC.sensors, ActionSpec(2))
    table = experience(unity)
    table.rows.continuous_actions[0] = -2.5, 1.5
    path = write_demo(tmp_path / "unity.demo", table, unity)
    with kerasrl.DemoWriter.for_spaces(
        tmp_path / "gym.demo", spaces.Box(0, 1, (1,)), spaces.Box(2, 4, (1,))
    ) as demo:
        demo.begin_episode(np.float32([0]))
        demo.add_step(np.float32([5]), np.float32([1]), terminated=True)

    widened = DemonstrationCache().describe(path, "auto").actions
    stated = DemonstrationCache().describe(str(tmp_path / "gym.demo"), "auto").actions

    assert (widened.low, widened.high) == ((-2.5, -1), (1, 1.5))
    assert (stated.low, stated.high) == ((2,), (4,))


class Recall(gymnasium.Env):
    """Shows a cue, then nothing, and on the fourth step pays for naming it."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == 4
        return np.float32([0]), float(is_over and action == self.cue), is_over, False, {}

    def expert(self):
        return self.cue if self.steps == 3 else 0


@pytest.mark.slow
def test_with_an_environment_it_plays_there_with_its_memory(tmp_path):
    behavior = {
        "trainer_type": "offline_bc",
        "demo_path": record_expert(Recall(), tmp_path / "expert.demo"),
        "hyperparameters": QUICK | {"batches_per_epoch": 150},
        "network_settings": SMALL | {"memory": {"sequence_length": 4, "memory_size": 16}},
        "max_steps": 2 * 4800,
        "summary_freq": 4800,
    }

    result, summaries = train(tmp_path, behavior, Recall)

    assert summaries[-1]["Environment/Cumulative Reward"] > 0.95
    assert result.step == 9600
    assert score(result.onnx, Recall()) == 1


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    """A results folder with the run "bc", which had no environment, and its behavior."""
    folder = tmp_path_factory.mktemp("results")
    behavior = {
        "trainer_type": "bc",
        "demo_path": record_expert(Reach(continuous=True), folder / "expert.demo"),
        "hyperparameters": QUICK | {"learning_rate": 0.03},
        "network_settings": SMALL,
        "max_steps": 4800,
        "summary_freq": 1600,
        "checkpoint_interval": 3200,
    }
    return folder, behavior, *train(folder, behavior, run_id="bc")


@pytest.mark.slow
def test_without_an_environment_it_exports_a_model_that_fits_one(cloned):
    _, _, result, summaries = cloned

    assert summaries[-1]["Losses/Cloning Loss"] < summaries[0]["Losses/Cloning Loss"] / 10
    assert summaries[-1]["Validation/Continuous Error"] < 0.01
    assert score(result.onnx, Reach(continuous=True)) > 0.95 * BEST_SCORE
    assert result.saved_model.is_dir()


@pytest.mark.slow
def test_a_resumed_run_ends_where_an_unbroken_one_does(cloned):
    folder, behavior, *_ = cloned
    shutil.copytree(folder / "bc", folder / "resumed")

    result, summaries = train(folder, behavior, run_id="resumed", resume_step=3200)

    assert (result.step, len(summaries)) == (4800, 1)
    unbroken, resumed = (find_checkpoint(folder / x, None) for x in ("bc", "resumed"))
    np.testing.assert_equal(resumed.read_variables(), unbroken.read_variables())


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("trainer_type", ["ppo", "sac"])
def test_reinforcement_learning_starts_from_the_clone(cloned, trainer_type):
    behavior = {
        "trainer_type": trainer_type,
        "hyperparameters": {"batch_size": 32, "buffer_size": 40},
        "network_settings": SMALL,
        "max_steps": 100,
        "summary_freq": 100,
    }

    _, summaries = train(
        cloned[0], behavior, lambda: Reach(True), run_id=trainer_type, initialize_from="bc"
    )

    assert summaries[-1]["Environment/Cumulative Reward"] > 0.9 * BEST_SCORE
    assert "Losses/Policy Loss" in summaries[-1]
