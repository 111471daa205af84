"""Odd numbers that ML-Agents trains with load. Negative sizes, and what it fails on, do not."""

import functools

import numpy as np
import pytest

from kerasrl import settings as s


def config(trainer, key, written):
    """A file whose third line sets one dotted key of a behavior."""
    *sections, last = key.split(".")
    entry = f"{last}: {written}" + (", demo_path: a" if "behavioral_cloning" in sections else "")
    for section in reversed(sections):
        entry = f"{section}: {{{entry}}}"
    return f"default_settings:\n  trainer_type: {trainer}\n  {entry}\n"


def look_up(section, key):
    return section[key] if isinstance(section, dict) else getattr(section, key)


@pytest.mark.parametrize(
    ("trainer", "key", "written", "used", "words"),
    [
        ("poca", "self_play.team_change", 0, 0, "thrown away"),
        ("ppo", "self_play.save_steps", 0, 0, "no older opponent"),
        ("ppo", "self_play.swap_steps", 0, 0, "all the time"),
        ("sac", "hyperparameters.init_entcoef", 0.0, 0, "temperature stays 0"),
        ("sac", "hyperparameters.tau", 1.5, 1.5, "from 0 to 1"),
        ("ppo", "hyperparameters.beta", -0.01, -0.01, "punishes"),
        ("ppo", "hyperparameters.epsilon", 0, 0, "no room"),
        ("ppo", "hyperparameters.lambd", 1.1, 1.1, "from 0 to 1"),
        ("ppo", "hyperparameters.num_epoch", 0, 0, "nothing is learned"),
        ("ppo", "hyperparameters.batch_size", 0, 1, "counts as 1"),
        ("ppo", "hyperparameters.buffer_size", 0, 1, "less than one batch"),
        ("ppo", "reward_signals.extrinsic.gamma", 1.01, 1.01, "from 0 to 1"),
        ("ppo", "reward_signals.rnd.gamma", -0.5, -0.5, "from 0 to 1"),
        ("ppo", "network_settings.hidden_units", 0, 1, "counts as 1"),
        ("ppo", "behavioral_cloning.num_epoch", 0, 3, "counts as 3"),
        ("ppo", "behavioral_cloning.batch_size", 0, None, "counts as null"),
        ("ppo", "max_steps", 0, 1, "counts as 1"),
        ("ppo", "max_steps", "1e20", 2**63 - 1, "is cut"),
        ("ppo", "time_horizon", 0, 1, "counts as 1"),
    ],
)
def test_an_odd_number_loads_with_a_warning(load, warnings, trainer, key, written, used, words):
    run = load(config(trainer, key, written))
    assert functools.reduce(look_up, key.split("."), run.default_settings) == used
    assert any(f"line 3: default_settings.{key} " in x and words in x for x in warnings.messages)
    assert load(s.dump_settings(run)) == run


@pytest.mark.parametrize(
    ("trainer", "key", "written"),
    [
        ("ppo", "self_play.window", 0),
        ("ppo", "self_play.team_change", -1),
        ("sac", "hyperparameters.buffer_init_steps", -1),
        ("ppo", "network_settings.num_layers", -1),
        ("ppo", "behavioral_cloning.steps", -1),
        ("ppo", "checkpoint_interval", -1),
        ("ppo", "hyperparameters.batch_size", -5),
        ("ppo", "hyperparameters.buffer_size", -5),
        ("ppo", "network_settings.hidden_units", -5),
        ("ppo", "max_steps", -5),
        ("ppo", "time_horizon", -5),
        ("ppo", "summary_freq", -5),
        ("ppo", "summary_freq", 0),
        ("ppo", "checkpoint_interval", 0),
        ("ppo", "hyperparameters.learning_rate", -1),
        ("ppo", "network_settings.memory.sequence_length", 0),
        ("sac", "hyperparameters.batch_size", 0),
        ("sac", "hyperparameters.steps_per_update", 0),
        ("sac", "hyperparameters.init_entcoef", -1),
    ],
)
def test_a_negative_size_or_a_number_that_nothing_trains_with_is_refused(
    refusal, trainer, key, written
):
    message = refusal(config(trainer, key, written))
    assert f"line 3: default_settings.{key} " in message
    assert "out of range" in message


def test_even_checkpoints_beside_odd_numbers(load, warnings):
    even = "default_settings: {even_checkpoints: true, max_steps: 100, %s}"
    assert load(even % "checkpoint_interval: 0").default_settings.checkpoint_interval == 20
    assert load(even % "keep_checkpoints: -1").default_settings.checkpoint_interval == 500_000
    (message,) = warnings.messages
    assert "even_checkpoints is ignored" in message


def test_odd_numbers_outside_behaviors(load, warnings):
    run = load("""
engine_settings: {time_scale: 0, target_frame_rate: -5}
environment_parameters:
  mass: {sampler_type: gaussian, sampler_parameters: {st_dev: -2, seed: -7}}
""")
    assert run.engine_settings == s.EngineSettings(time_scale=0, target_frame_rate=-5)
    assert "real time" in warnings.text
    sampler, rng = run.environment_parameters["mass"].curriculum[0].value, np.random.default_rng(0)
    assert sampler.seed == 7
    assert np.std([sampler.sample(rng) for _ in range(2000)]) == pytest.approx(2, abs=0.1)
