"""What --set does, and the hints for Stable-Baselines3's names."""

import re

import pytest

from kerasrl import settings as s
from kerasrl.errors import ConfigError
from kerasrl.settings.advice import SB3_NAMES, every_key

CONFIG = """\
behaviors:
  Walker: &shared
    trainer_type: ppo
    hyperparameters: {beta: 0.01, batch_size: 32}
  Walker.v2.max_steps: *shared
environment_parameters:
  wall.height:
    curriculum:
      - {name: Low, value: 1, completion_criteria: {behavior: Walker, threshold: 0.5}}
      - {name: High, value: 2}
"""
DOTTED = "Walker.v2.max_steps"


@pytest.fixture
def changed(tmp_path):
    def settings(*assignments, config=CONFIG, **every_behavior):
        path = tmp_path / "run.yaml"
        path.write_text(config or "", encoding="utf-8")
        source = path if config else None
        return s.load_settings(source, assignments=assignments, every_behavior=every_behavior)

    return settings


def rates(run):
    return [behavior.hyperparameters.learning_rate for _, behavior in run.each_behavior()]


def test_a_whole_path_changes_one_behavior_even_if_it_shares_an_anchor(changed):
    run = changed("behaviors.Walker.hyperparameters.learning_rate=1e-4")
    assert rates(run) == [1e-4, 3e-4]
    assert run.behaviors["Walker"].hyperparameters.beta == 0.01


@pytest.mark.parametrize("start", ["", "hyperparameters.", "behaviors.*.hyperparameters."])
@pytest.mark.parametrize("config", [None, CONFIG, f"default_settings: {{}}\n{CONFIG}"])
def test_the_short_forms_change_every_behavior(changed, start, config):
    assert set(rates(changed(f"{start}learning_rate=1e-4", config=config))) == {1e-4}


def test_the_evaluations_keys_have_short_forms_but_yield_to_the_environments(changed):
    run = changed("interval=500", "episodes=3", "num_areas=4")
    assert run.evaluation == s.EvaluationSettings(interval=500, episodes=3)
    assert run.env_settings.num_areas == 4


def test_a_behaviors_own_wins_and_then_the_later(changed):
    own = f"behaviors.{DOTTED}.hyperparameters.learning_rate=0.3"
    assert rates(changed(own, "learning_rate=0.1", "learning_rate=0.2")) == [0.2, 0.3]


def test_names_with_dots_need_no_file(changed):
    run = changed(
        "behaviors.My.Agent-1.0.hyperparameters.beta=0.5",
        "environment_parameters.a.b=3",
        config=None,
    )
    assert run.behaviors["My.Agent-1.0"].hyperparameters.beta == 0.5
    assert run.environment_parameters["a.b"].curriculum[0].value.value == 3


def test_values_are_read_as_their_setting_asks(changed):
    run = changed(
        "run_id=1.10",
        r"env_path=C:\My Games\a #1: b=c.exe",
        "env_args=[--level, '007']",
        "env_kwargs.size=5",
        "max_steps=2e6",
        "self_play={}",
        "environment_parameters.wall.height.curriculum[1].value=7",
    )
    assert run.checkpoint_settings.run_id == "1.10"
    assert run.env_settings.env_path == r"C:\My Games\a #1: b=c.exe"
    assert run.env_settings.env_args == ("--level", "007")
    assert run.env_settings.env_kwargs == {"size": 5}
    assert run.behaviors[DOTTED].max_steps == 2_000_000
    assert run.behaviors[DOTTED].self_play == s.SelfPlaySettings()
    assert [x.value.value for x in run.environment_parameters["wall.height"].curriculum] == [1, 7]


def test_a_first_reward_signal_joins_the_extrinsic_one(changed):
    signals = changed("curiosity.strength=0.02").behaviors["Walker"].reward_signals
    assert {name: x.strength for name, x in signals.items()} == {"extrinsic": 1, "curiosity": 0.02}


@pytest.mark.parametrize("trainer", [{}, {"trainer_type": "poca"}])
def test_a_default_that_follows_another_setting_follows_it_here(changed, trainer):
    run = changed("learning_rate_schedule=constant", **trainer)
    assert run.behaviors["Walker"].hyperparameters == s.PPOSettings(
        beta=0.01, batch_size=32, learning_rate_schedule="constant"
    )


@pytest.mark.parametrize("config", [None, CONFIG])
def test_hyperparameters_are_those_of_the_trainer_that_is_switched_to(changed, config):
    own = "behaviors.Walker.hyperparameters.tau=0.5"
    run = changed("batch_size=16", own, "hidden_units=8", config=config, trainer_type="sac")
    assert run.behaviors["Walker"].hyperparameters == s.SACSettings(batch_size=16, tau=0.5)
    assert run.behaviors["Walker"].network_settings.hidden_units == 8
    with pytest.raises(ConfigError, match=r"^--set beta: .*belongs to trainer_type ppo"):
        changed("beta=0.1", config=config, trainer_type="sac")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("beta", r"^--set 'beta': write KEY=VALUE"),
        ("beta=0,1", r"^--set beta: behaviors.Walker.hyperparameters.beta is '0,1'"),
        ("target_kl=0", r"^--set target_kl: .*above 0"),
        ("learning_rat=1", r"^--set learning_rat: .*'learning_rate'"),
        ("hyperparameters.lamda=1", r"^--set hyperparameters.lamda: .*'lambd'"),
        ("behaviors.Walkr.max_steps=5", r"no behavior 'Walkr', only 'Walker'"),
        ("Walker.max_steps=5", r"write behaviors.Walker.max_steps"),
        ("threshold=1", r"^--set threshold: .*whole path"),
        ("env_args=[a, b", r"^--set env_args.*bracket"),
        ("max_steps.x=1", r"^--set max_steps.x: .*is a section"),
        ("environment_parameters.wall.height.curriculum.2.value=1", "has 2 items"),
        ("n_steps=128", r"^--set n_steps: .*Stable-Baselines3.*hyperparameters.buffer_size"),
        ("eval_freq=500", r"Stable-Baselines3.* evaluation.interval"),
        ("env_settings.episodes=5", r"belongs under evaluation"),
        ("hyperparameters.ent_coef=0", r"Stable-Baselines3.*Walker.hyperparameters.beta"),
    ],
)
def test_a_fault_names_the_flag_and_the_remedy(changed, text, message):
    with pytest.raises(ConfigError, match=message):
        changed(text)


def test_a_fault_of_the_file_stays_the_files(changed):
    with pytest.raises(ConfigError, match=r"run.yaml, line 4: .*Stable-Baselines3.*\.lambd\."):
        changed("batch_size=8", config=CONFIG.replace("beta", "gae_lambda"))


def test_every_hint_names_settings_that_exist():
    ours = set(every_key())
    for hint in SB3_NAMES.values():
        assert ours.issuperset(re.findall(r"\.([a-z_]+)", hint.replace("gymnasium.", "")))
