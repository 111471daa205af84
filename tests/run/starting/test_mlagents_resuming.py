"""A trainer goes on from ML-Agents' checkpoint. The expected values are PyTorch's own."""

import logging
from pathlib import Path

import attrs
import numpy as np
import pytest
import tensorflow as tf
import yaml

from kerasrl.data.batches import Transitions
from kerasrl.export.runtimes import load_model
from kerasrl.learners.protocol import DemonstrationCache
from kerasrl.networks.distributions import flat_actions
from kerasrl.run.self_play import League
from kerasrl.run.starting import weights
from kerasrl.run.trainer import Trainer
from kerasrl.settings import CheckpointSettings, behavior_from_dict
from kerasrl.store.mlagents_runs import open_torch_checkpoint, read_torch_file
from kerasrl.store.resuming import CannotResume
from tests.learners.rewards.examples import experience, write_demo
from tests.networks.examples import GOAL
from tests.store.runs import SPEC

CHECKPOINTS = Path(__file__).parents[2] / "store/mlagents/checkpoints"
SMALL = {"hidden_units": 4, "num_layers": 1}
NETWORK = {"hidden_units": 8, "normalize": True}
MEMORY = NETWORK | {"memory": {"memory_size": 4, "sequence_length": 2}}
SHARED = {
    "trainer_type": "ppo",
    "network_settings": NETWORK,
    "hyperparameters": {"shared_critic": True},
}


@pytest.fixture
def resume(caplog):
    def trainer_from(path, settings, counters=None, spec=SPEC, league=None):
        caplog.set_level(logging.INFO)
        trainer = Trainer(
            "A",
            spec,
            behavior_from_dict(settings),
            seed=1,
            learns=True,
            demonstrations=DemonstrationCache(),
            should_stop=lambda: False,
        )
        saved = open_torch_checkpoint(CHECKPOINTS / path, "A", trainer.settings)
        saved.counters.update(counters or {})
        weights.resume(trainer, saved, CheckpointSettings(run_id="run"), league)
        return trainer

    return trainer_from


def answers_of(name):
    return {key: np.array(x) for key, x in read_torch_file(CHECKPOINTS / name)["Answers"].items()}


def value_of(trainer, vectors):
    critic, prepared = trainer.learner._critic, trainer.policy.preprocessor([vectors])
    features, _ = critic._body(prepared, memory=tf.zeros([2, critic.memory_size]))
    return critic._heads(features)[:, 0]


def assert_close(found, expected):
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=1e-4, atol=1e-5)


def assert_moments(trainer, optimizer):
    """After one step with the gradient w, Adam has m = (1 - 0.9) w and v = (1 - 0.999) w²."""
    variables = {name: x.numpy() for name, x in trainer.variables.items()}
    slots = [x for x in variables if x.startswith(f"{optimizer}/") and x.endswith("/m")]
    assert slots
    assert variables[f"{optimizer}/steps"] == 1
    for slot in slots:
        m, v, name = variables[slot], variables[f"{slot[:-1]}v"], slot[len(optimizer) + 1 : -2]
        if name.endswith("memory/bias"):  # It is the sum of two of theirs.
            assert m.all()
        elif "/gail/" not in name:
            assert_close(m, 0.1 * variables[name])
        np.testing.assert_allclose(v, 0.001 * (10 * m) ** 2, rtol=1e-4)


def test_ppo_keeps_its_critic_moments_and_reward_models(resume, caplog, tmp_path):
    gail = {
        "demo_path": write_demo(tmp_path / "A.demo", experience(SPEC), SPEC),
        "use_vail": True,
        "use_actions": True,
        "network_settings": SMALL | {"normalize": True},
    }
    signals = {x: {"network_settings": SMALL, "strength": 0.01} for x in ("curiosity", "rnd")}
    signals = {"extrinsic": {}, "gail": gail} | signals
    trainer = resume("ppo.pt", {"network_settings": MEMORY, "reward_signals": signals})
    theirs = answers_of("ppo.pt")
    assert (trainer.step, trainer.updates) == (1000, 1)
    assert_moments(trainer, "optimizer")
    assert "These start afresh" in caplog.text

    prepared = trainer.policy.preprocessor([theirs["now"]])
    assert_close(prepared[0], (theirs["now"] - 0.5) / np.sqrt(4001 / 1000))
    assert_close(value_of(trainer, theirs["now"]), theirs["value"])

    actions = theirs["continuous"], np.int32(theirs["discrete"])
    batch = Transitions((theirs["now"],), (theirs["other"],), *actions, tf.zeros(2), tf.ones(2))
    batch, models = tf.nest.map_structure(tf.constant, batch), trainer.learner._streams.signals
    assert_close(models["curiosity"].rewards(batch), theirs["curiosity"])
    assert_close(models["rnd"].rewards(batch), theirs["rnd"])
    assert_close(models["gail"].rewards(batch), -np.log(1 - theirs["gail"]))
    _, losses = models["curiosity"].model.training_loss(batch, None)
    assert_close(losses["Losses/Curiosity Inverse Loss"], theirs["inverse_loss"])


def test_a_shared_critic_and_the_rating_are_kept(resume):
    league = League(behavior_from_dict({"self_play": {}}).self_play)
    trainer = resume("shared.pt", SHARED, {"league": {"elo": 1432.5}}, league=league)
    theirs = answers_of("shared.pt")
    assert_close(value_of(trainer, theirs["now"]), theirs["value"])
    assert_moments(trainer, "optimizer")
    assert league.rating.elo == 1432.5


def test_poca_keeps_its_value_and_baseline(resume):
    trainer = resume("poca.pt", {"trainer_type": "poca", "network_settings": MEMORY})
    theirs, prepare = answers_of("poca.pt"), trainer.policy.preprocessor
    actions = flat_actions(theirs["continuous"], np.int32(theirs["discrete"]), SPEC.actions)
    members = prepare([theirs["now"]]), prepare([theirs["other"]])
    critic = trainer.learner._critic.network
    values, baselines, _ = critic(*members, actions[:, None], tf.ones([2, 1]), tf.zeros([2, 8]))
    assert_close(values, theirs["value"])
    assert_close(baselines, theirs["baseline"])
    assert_moments(trainer, "optimizer")


def test_sac_keeps_its_twins_and_temperatures_and_refills_its_replay(resume):
    sizes = {"buffer_size": 512, "batch_size": 8}
    settings = {"trainer_type": "sac", "network_settings": NETWORK, "hyperparameters": sizes}
    charted = {"temperatures": [0.02, 0.3]}
    trainer, theirs = resume("sac.pt", settings, charted), answers_of("sac.pt")
    rule, prepared = trainer.learner.rule, trainer.policy.preprocessor([theirs["now"]])
    for network, name in zip(rule.critics + rule.targets, ["q1", "q2"] * 2, strict=True):
        assert_close(network(prepared, tf.constant(theirs["continuous"]), None)[0], theirs[name])
    assert_close(np.exp(rule.log_temperatures), [0.02, 0.3])
    assert_moments(trainer, "q_optimizer")
    assert_moments(trainer, "actor_optimizer")
    assert trainer.learner.steps_wanted() == 10 * 8


@pytest.mark.parametrize(
    ("settings", "difference"),
    [
        ({"network_settings": NETWORK | {"num_layers": 1}}, r"dense_1/kernel was \[8, 8\] and"),
        ({"trainer_type": "poca", "network_settings": NETWORK}, "trainer_type was ppo, now poca"),
    ],
)
def test_another_network_is_refused_with_the_way_on(resume, settings, difference):
    with pytest.raises(CannotResume, match=rf"(?s){difference}.*--initialize-from run"):
        resume("shared.pt", settings)


@pytest.mark.parametrize("run", ["Balance", "Pick", "Recall", "Rescue", "Grid-resnet"])
def test_nothing_of_a_real_run_is_left_behind(resume, caplog, real, run):
    folder, name = real / "runs" / run, run.split("-")[0]
    config = yaml.safe_load((folder / "configuration.yaml").read_text(encoding="utf-8"))
    spec = load_model(folder / f"{name}.onnx").spec
    if name == "Grid":  # A model file does not say which sensor is a goal.
        spec = attrs.evolve(spec, sensors=(spec.sensors[0], GOAL))
    resume(folder / name / "checkpoint.pt", config["behaviors"][name], spec=spec)
    afresh = caplog.text.partition("afresh: ")[2].strip(".\n").split(", ")
    assert [name for name in afresh if name and "skip" not in name] == []
