"""How `auto` starts: from another run, from its own save, and beside other behaviors."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.demos.writer import DemoWriter
from kerasrl.learners.auto import schedule as scheduling
from kerasrl.run.behaviors import BehaviorRegistry
from kerasrl.run.starting import weights
from kerasrl.settings import CheckpointSettings, load_settings
from kerasrl.store.checkpoint import VariableWriter, open_checkpoint, write_checkpoint
from kerasrl.store.open_run import OpenRun
from tests.data.tables import Segment, make_table
from tests.learners.auto.test_learner import minibatch
from tests.learners.bench import Bench, behavior
from tests.run.starting.test_weights import make

SPEC = BehaviorSpec((SensorSpec("row", (1,)),), ActionSpec(0, (2,)))


def saved(trainer, folder):
    folder.mkdir()
    marks = {"behavior": "A", "serial": 1, "is_numbered": False, "is_best": False}
    write_checkpoint(folder, trainer.state(), VariableWriter(), **marks)
    return open_checkpoint(folder)


def paying(reward):
    table = make_table([Segment(1, "terminated")] * 8, SPEC)
    table.rows.rewards[:], table.rows.group_rewards[:] = reward * table.is_step, 0
    return table


def play(trainer, reward):
    """Stays within the warm-up. Returns a minibatch."""
    table, learner = paying(reward), trainer.learner
    learner.store(table)
    learner._observe(learner._unobserved.pop())
    return minibatch(learner)


def test_a_trained_actor_waits_and_then_takes_a_step_of_the_usual_size(monkeypatch):
    monkeypatch.setattr(scheduling, "HEAD_START", 4)
    settings = behavior("auto", batch_size=8, critic_units=8)
    bench = Bench(settings, SPEC, is_pretrained=True)
    batch, bias = play(bench, 1.0), bench.variables["policy/head/choices/bias"]
    bias.assign([3.0, -3.0])  # Far from its aim, so that the gradient is steady.
    before = bench.values()

    def step():
        schedule = bench.learner._schedule()._replace(learning_rate=np.float32(1e-4))
        bench.learner.updates += 1
        return bench.learner.agent.gradient_step(batch, schedule)

    for _ in range(4):
        step()
    moved = {name for name, x in bench.values().items() if not np.array_equal(x, before[name])}
    rate = step()["Policy/Learning Rate"]

    assert "critics/kernel" in moved
    assert not [name for name in moved if name.startswith(("policy/", "log_temperatures"))]
    # Under a steady gradient, Adam moves by its rate. From empty moments it would move 0.55 of
    # that here, and after 1,000 updates up to 5 times it.
    np.testing.assert_allclose(np.abs(bias.numpy() - [3, -3]), rate, rtol=0.03)


def test_a_new_run_scales_its_own_rewards_and_gives_its_critics_a_head_start(tmp_path):
    old, new = make(SPEC, "auto"), make(SPEC, "auto", seed=2)
    play(old, 1000.0)
    old.variables["auto_optimizer/steps"].assign(5000)

    weights.initialize(new, saved(old, tmp_path / "old"))

    np.testing.assert_allclose(new.learner._scaled_rewards(play(new, 1.0)), 5)
    assert new.variables["is_pretrained"].numpy() == 1
    assert new.variables["auto_optimizer/steps"].numpy() == 0
    np.testing.assert_array_equal(new.variables["critics/kernel"], old.variables["critics/kernel"])


@pytest.mark.parametrize(("source", "expected"), [("auto", 0.5), ("sac", 0.01)])
def test_only_autos_own_temperatures_are_taken(tmp_path, source, expected):
    old, new = make(SPEC, source), make(SPEC, "auto")
    old.variables["log_temperatures"].assign(np.log([0.5, 0.5]))

    weights.initialize(new, saved(old, tmp_path / "old"))

    np.testing.assert_allclose(np.exp(new.variables["log_temperatures"]), expected, rtol=1e-5)


def test_demonstrations_that_a_resume_brings_are_scaled_and_cloned(tmp_path):
    with DemoWriter(tmp_path / "a.demo", SPEC, behavior_name="A") as demo:
        demo.begin_episode([np.zeros(1, np.float32)])
        demo.add_step([1], [np.ones(1, np.float32)], reward=10.0, terminated=True)
    cloning = {"demo_path": str(tmp_path / "a.demo")}
    old, new = make(SPEC, "auto"), make(SPEC, "auto", behavioral_cloning=cloning)
    old.variables["auto_optimizer/steps"].assign(10**6)
    old.variables["policy/head/choices/kernel"].assign(np.zeros((8, 2)))

    weights.resume(new, saved(old, tmp_path / "old"), CheckpointSettings())
    batch = play(new, 1.0)
    metrics = new.learner.agent.gradient_step(batch, new.learner._schedule())

    np.testing.assert_allclose(new.learner._scaled_rewards(batch)[:4], 1 / (10 / 5))
    # An even policy has a cross-entropy of log 2 with any aim. Half the rows add that of cloning.
    assert float(metrics["Losses/Policy Loss"]) == pytest.approx(1.5 * np.log(2), rel=1e-3)


def test_a_policy_of_raw_vectors_is_kept_through_a_resume_before_its_first_update(tmp_path):
    ppo, first, second = (
        make(SPEC, "ppo", {"normalize": False}),
        *(make(SPEC, "auto") for _ in "ab"),
    )
    rows = [tf.constant([[-1.0], [0.5]])]
    weights.initialize(first, saved(ppo, tmp_path / "ppo"))
    weights.resume(second, saved(first, tmp_path / "first"), CheckpointSettings())

    second.take_experience(paying(0.0), 0)

    found, expected = (x.policy(rows)[0].choice_logits for x in (second, ppo))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_behaviors_that_learn_by_auto_share_a_quarter_of_the_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=4 * 65 * 900, available=10**9)
    )
    others = {"Ppo": {"trainer_type": "ppo"}, "Frozen": {"frozen": True, "init_path": "old"}}
    settings = load_settings(
        {
            "default_settings": {"trainer_type": "auto"},
            "behaviors": others | {"Absent": {}},
            "env_settings": {"seed": 1},
            "checkpoint_settings": {"results_dir": str(tmp_path)},
        }
    )
    folder = OpenRun(settings.checkpoint_settings)
    registry = BehaviorRegistry(settings, folder, {}, should_stop=bool, on_new_trainer=id)

    trainer = registry.add_behavior("A", SPEC, among={"A", "B", *others})

    # A row has 65 bytes. So 900 rows fit, of which B has half.
    assert trainer.learner.replay.ring.limit == 450
