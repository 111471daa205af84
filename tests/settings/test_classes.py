import pickle
from pathlib import Path

import attrs
import numpy as np
import pytest

from kerasrl import settings as s
from kerasrl.errors import ConfigError


def test_hyperparameters_follow_the_trainer_type():
    assert s.BehaviorSettings(trainer_type="sac").hyperparameters == s.SACSettings()
    assert s.BehaviorSettings(trainer_type="poca").hyperparameters == s.PPOSettings()
    cloning = s.BehaviorSettings(trainer_type="offline_bc", demo_path=Path("a.demo"))
    assert (cloning.trainer_type, cloning.demo_path) == ("bc", "a.demo")
    assert cloning.hyperparameters == s.BCSettings()


def test_derived_defaults():
    assert s.SelfPlaySettings(save_steps=7).team_change == 35
    assert s.SACSettings(steps_per_update=4).reward_signal_steps_per_update == 4
    ppo = s.PPOSettings(learning_rate_schedule="constant", beta_schedule="linear")
    assert (ppo.beta_schedule, ppo.epsilon_schedule) == ("linear", "constant")
    even = s.BehaviorSettings(max_steps=1003, keep_checkpoints=4, even_checkpoints=True)
    assert even.checkpoint_interval == 250


def test_defaults_are_not_shared():
    s.BehaviorSettings().reward_signals["rnd"] = s.RNDSettings()
    s.EnvSettings().env_kwargs["size"] = 3
    assert list(s.BehaviorSettings().reward_signals) == ["extrinsic"]
    assert s.EnvSettings().env_kwargs == {}


def test_python_values_are_converted():
    behavior = s.BehaviorSettings(
        max_steps=5e9, time_horizon=np.int64(3), target_reward=np.float32(2)
    )
    values = (behavior.max_steps, behavior.time_horizon, behavior.target_reward)
    assert [(type(v), v) for v in values] == [(int, 5_000_000_000), (int, 3), (float, 2.0)]
    assert s.EnvSettings(env_args=["-a", 1, ""]).env_args == ("-a", "1", "")


def network(**fields):
    return {"network_settings": s.NetworkSettings(**fields)}


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        (s.PPOSettings, {"batch_size": 0}, "batch_size is 0"),
        (s.PPOSettings, {"batch_size": 1.5}, "whole number"),
        (s.PPOSettings, {"batch_size": True}, "Write a number"),
        (s.PPOSettings, {"learning_rate": float("nan")}, "Write a number"),
        (s.BCSettings, {"validation_share": 1}, "nothing to train on"),
        (s.NetworkSettings, {"activation": "tahn"}, "Did you mean tanh"),
        (s.MemorySettings, {"memory_size": 7}, "even"),
        (s.BehaviorSettings, {"network_settings": {}}, "Pass NetworkSettings"),
        (s.BehaviorSettings, {"hyperparameters": s.SACSettings()}, "Pass PPOSettings"),
        (s.BehaviorSettings, {"reward_signals": {"rnd": s.CuriositySettings()}}, "RNDSettings"),
        (s.BehaviorSettings, {"reward_signals": {}}, "is empty"),
        (s.BehaviorSettings, {"trainer_type": "bc"}, "demo_path is missing"),
        (s.BehaviorSettings, {"demo_path": "a"}, "behavioral_cloning"),
        (s.BehaviorSettings, {"even_checkpoints": True, "keep_checkpoints": 0}, "divides"),
        (s.BehaviorSettings, {"trainer_type": "poca", **network(hidden_units=30)}, "such as 32"),
        (s.BehaviorSettings, network(memory=s.MemorySettings(sequence_length=1025)), "batch_size"),
        (s.UniformSampler, {"min_value": 2}, "above max_value"),
        (s.MultiRangeUniformSampler, {"intervals": [[0, 5, 1]]}, r"intervals\[0\]"),
        (s.CompletionCriteria, {"behavior": "A", "measure": "progress", "threshold": 2}, "0 to 1"),
        (s.CompletionCriteria, {"behavior": "A", "measure": "statistic"}, "statistic is missing"),
        (s.Plugin, {"import_path": "module.Name"}, "module:Name"),
        (s.TorchSettings, {"device": "tpu"}, "cpu, cuda"),
        (s.RunSettings, {"behaviors": {"A": s.BehaviorSettings(frozen=True)}}, "init_path"),
    ],
)
def test_objects_built_in_python_are_validated(kind, fields, words):
    with pytest.raises(ConfigError, match=words) as raised:
        kind(**fields)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.parametrize("start", [{"resume": True}, {"resume_step": 0}, {"initialize_from": "a"}])
def test_a_frozen_behavior_can_get_its_weights_from_the_run(start):
    run = s.RunSettings(
        behaviors={"A": s.BehaviorSettings(frozen=True)},
        checkpoint_settings=s.CheckpointSettings(**start),
    )
    assert run.for_behavior("A").frozen


def test_finding_a_behaviors_settings(warnings):
    listed, default = s.BehaviorSettings(max_steps=1), s.BehaviorSettings(max_steps=2)
    run = s.RunSettings(behaviors={"Walker": listed})
    assert run.for_behavior("Walker") is listed
    assert run.for_behavior("CartPole-v1", only_behavior=True) is listed
    assert attrs.evolve(run, default_settings=default).for_behavior("Other") is default
    with pytest.raises(ConfigError, match=r"has 'Goalie', 'walker'.*Rename 'Walker' to 'walker'"):
        run.for_behavior("walker", game_behaviors=["Goalie"])
    assert s.RunSettings().for_behavior("Any") == s.BehaviorSettings()
    assert "PPO's defaults" in warnings.text


def test_unseeded_samplers_are_numbered_in_order():
    seeded = {"sampler_type": "uniform", "sampler_parameters": {"seed": 3}}
    data = {"environment_parameters": {"b": 1, "own": seeded, "a": 2}}
    run = s.resolve_seeds(s.load_settings(data, {"env_settings": {"seed": 40}}))
    assert [p.curriculum[0].value.seed for p in run.environment_parameters.values()] == [40, 3, 41]
    assert s.resolve_seeds(run) == run
    assert 0 <= s.resolve_seeds(s.RunSettings()).env_settings.seed <= 9999


@pytest.mark.parametrize(
    ("sampler", "mean", "deviation"),
    [
        (s.ConstantSampler(value=3), 3, 0),
        (s.UniformSampler(min_value=1, max_value=3), 2, 2 / 12**0.5),
        (s.GaussianSampler(mean=-1, st_dev=2), -1, 2),
        # A quarter falls in [0, 1] and the rest in [2, 5]: E[x²] = (1/3 + 39) / 4.
        (s.MultiRangeUniformSampler(intervals=[[0, 1], [2, 5]]), 2.75, (59 / 6 - 2.75**2) ** 0.5),
        (s.MultiRangeUniformSampler(intervals=[[1, 1], [3, 3]]), 2, 1),
    ],
)
def test_samplers(sampler, mean, deviation):
    rng = np.random.default_rng(0)
    draws = [sampler.sample(rng) for _ in range(3000)]
    assert (np.mean(draws), np.std(draws)) == pytest.approx((mean, deviation), abs=0.1)
