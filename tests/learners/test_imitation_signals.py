"""Every signal, and cloning, inside each learner and in its checkpoints."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

from kerasrl.data.specs import BehaviorSpec, SensorSpec
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.variables import assign
from kerasrl.store.finding import find_checkpoint
from tests.learners.bench import MEMORY, Bench, behavior
from tests.learners.reach import Reach, record_expert, train
from tests.learners.rewards.examples import (
    SMALL,
    SPEC,
    changed,
    every_signal,
    experience,
    make_streams,
    reported,
    transitions,
    values_of,
    write_demo,
)
from tests.player.launch import ROOT

pytestmark = pytest.mark.slow

CAMERA = SensorSpec("camera", (20, 20, 3), "uint8")
OTHERS, GOAL = SensorSpec("others", (3, 2)), SensorSpec("goal", (2,), is_goal=True)
EMPTY = SensorSpec("nothing", (0,))
SIZES = {"batch_size": 12, "buffer_size": 24}
TAGS = {
    "Losses/Pretraining Loss",
    "Losses/GAIL Loss",
    "Losses/GAIL KL Loss",
    "Losses/Curiosity Forward Loss",
    "Losses/Curiosity Inverse Loss",
    "Losses/RND Loss",
    "Policy/Gail Reward",
    "Policy/Curiosity Reward",
    "Policy/Rnd Reward",
}


# The signals trace alike in every learner, and slowly, so only one of them traces.
@pytest.mark.parametrize(
    ("trainer_type", "sensors", "own", "compiled"),
    [
        pytest.param("ppo", (CAMERA, EMPTY, OTHERS, GOAL), {}, True, id="ppo"),
        pytest.param("sac", (CAMERA,), {"steps_per_update": 24}, False, id="sac"),
        pytest.param("poca", (CAMERA,), {"num_epoch": 1}, False, id="poca"),
    ],
)
def test_every_signal_learns_with_a_camera_and_memory(
    tmp_path, trainer_type, sensors, own, compiled
):
    spec = BehaviorSpec(sensors, SPEC.actions)
    demo = write_demo(tmp_path / "expert.demo", experience(spec, around=1.0), spec)
    other = {
        "reward_signals": every_signal(demo, SMALL | MEMORY),
        "behavioral_cloning": {"demo_path": demo, "num_epoch": 1, "samples_per_update": 12},
    }
    settings = behavior(trainer_type, SMALL | MEMORY, other=other, **SIZES, **own)
    bench = Bench(settings, spec, compiled=compiled)
    setup, learner = bench.setup, bench.learner
    before = values_of(learner.variables())

    for seed in (1, 2):
        learner.store(experience(spec, memory_size=setup.policy.memory_size, seed=seed))
        learner.learn(32 * seed)

    moved, figures = changed(before, learner.variables()), reported(setup)
    models = {name for name in before if name.startswith("rewards/") and "/model/" in name}
    assert {x for x in models - moved if x.endswith("kernel") and "/target/" not in x} == set()
    assert all(figures[tag] > 0 for tag in TAGS)
    assert all(optimizer.take_skips() == (0, 0) for optimizer in learner.optimizers)


def rewards_after_loading(run):
    """Runs in a process of its own, with a seed of its own."""
    saved = find_checkpoint(run, None)
    streams, _ = make_streams(saved.settings["reward_signals"], saved.spec, seed=99)
    assert not assign(saved.read_variables(), streams.variables())
    return outcome(streams, saved.spec)


def outcome(streams, spec):
    """The rewards now, and after one more step, which depends on Adam's slots and on β."""
    batch = transitions(experience(spec))
    now = streams.rewards(batch, batch.valid).numpy()
    streams.gradient_step(batch, np.int32([1, 2]))
    return now, streams.rewards(batch, batch.valid).numpy()


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A run's folder, its behavior, and its streams as they were in memory at the end."""
    folder, made = tmp_path_factory.mktemp("results"), []
    demo = record_expert(Reach(), folder / "expert.demo")
    signals = every_signal(demo)
    signals["gail"]["learning_rate"] = 0.03  # Enough to exceed VAIL's limit.
    given = {
        "trainer_type": "ppo",
        "hyperparameters": SIZES,
        "network_settings": SMALL,
        "reward_signals": signals,
        "max_steps": 200,
        "summary_freq": 200,
    }

    def remembered(*arguments, **options):
        made.append(RewardStreams(*arguments, **options))
        return made[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kerasrl.learners.protocol.RewardStreams", remembered)
        patch.setattr("kerasrl.learners.protocol.prefers_xla", lambda *_: False)
        train(folder, given, Reach)
    return folder, given, made[0]


def test_a_new_process_gives_the_same_rewards(first_run, tmp_path):
    folder, _, streams = first_run
    program = (
        "import pathlib, pickle, sys\n"
        "from tests.learners.test_imitation_signals import rewards_after_loading\n"
        "run, output = map(pathlib.Path, sys.argv[1:])\n"
        "output.write_bytes(pickle.dumps(rewards_after_loading(run)))"
    )
    output = tmp_path / "rewards"
    assert streams.signals["gail"].model.beta.numpy() > 0

    subprocess.run([sys.executable, "-c", program, folder / "run", output], check=True, cwd=ROOT)

    expected = outcome(streams, find_checkpoint(folder / "run", None).spec)
    assert (expected[0] > 0).all()
    np.testing.assert_allclose(pickle.loads(output.read_bytes()), expected, rtol=1e-6)


@pytest.mark.usefixtures("without_xla")
def test_a_checkpoint_with_other_signals_gives_all_that_fits(first_run, caplog):
    caplog.set_level("INFO", "kerasrl")
    folder, given, _ = first_run
    # RND moves to the front and stays as it was; curiosity changes its size; the others go.
    signals = {
        "rnd": given["reward_signals"]["rnd"] | {"learning_rate": 0.0},
        "curiosity": {"network_settings": SMALL | {"hidden_units": 5}},
    }
    still = SIZES | {"learning_rate": 0.0, "learning_rate_schedule": "constant"}
    changes = {"reward_signals": signals, "hyperparameters": still, "max_steps": 200}
    old = find_checkpoint(folder / "run", None).read_variables()

    result, summaries = train(folder, given | changes, Reach, run_id="b", initialize_from="run")

    new = find_checkpoint(folder / "b", None).read_variables()
    for name in (
        "policy/body/dense_0/kernel",
        "critic/heads/rnd/kernel",
        "critic/heads/curiosity/kernel",
        "rewards/rnd/model/predictor/dense_0/kernel",
        "rewards/rnd/model/target/dense_0/kernel",
    ):
        np.testing.assert_array_equal(new[name], old[name])
    assert re.search("start afresh: .*rewards/curiosity", caplog.text)
    assert result.step >= 200
    assert summaries[-1]["Losses/Curiosity Forward Loss"] > 0
