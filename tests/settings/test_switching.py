import attrs
import pytest

from kerasrl import settings as s
from kerasrl.cli.main import main
from kerasrl.cli.train import resume_command
from kerasrl.errors import ConfigError
from kerasrl.learners.registry import BUILT_IN_ALGORITHMS

AUTO = {"trainer_type": "auto"}
CONFIG = """
default_settings:
  trainer_type: ppo
  hyperparameters: {batch_size: 512, beta: 0.01}
behaviors:
  Runner:
    hyperparameters: {lambd: 0.9}
    network_settings: {hidden_units: 64, memory: {sequence_length: 256, memory_size: 32}}
    reward_signals: {curiosity: {strength: 0.1}}
    behavioral_cloning: {demo_path: a.demo}
    self_play: {window: 3}
    max_steps: 777
  Quick: {trainer_type: sac, hyperparameters: {tau: 0.1}, summary_freq: 100}
  Tuned: {trainer_type: auto, hyperparameters: {steps_per_update: 2}}
  Rival: {frozen: true, init_path: old}
  Pupil: {trainer_type: bc, demo_path: a.demo}
environment_parameters:
  gap:
    curriculum:
      - {name: a, value: 1, completion_criteria: {behavior: Runner, threshold: 1}}
      - {name: b, value: 2}
"""


def test_all_but_the_hyperparameters_is_kept(load):
    before, after = load(CONFIG), load(CONFIG, every_behavior=AUTO)
    old, new = (s.settings_to_dict(run.behaviors["Runner"]) for run in (before, after))
    changed = {key for key, *_ in s.changed_settings(old, new)}
    assert {key for key in changed if not key.startswith("hyperparameters.")} == {
        "trainer_type",
        *("summary_freq", "checkpoint_interval", "keep_checkpoints"),
        *("self_play.save_steps", "self_play.team_change", "self_play.swap_steps"),
        "network_settings.normalize",
    }
    assert after.environment_parameters == before.environment_parameters
    assert after.default_settings == s.BehaviorSettings(**AUTO)
    assert after.behaviors["Quick"] == s.BehaviorSettings(**AUTO, summary_freq=100)
    assert after.behaviors["Runner"].hyperparameters == s.AutoSettings(batch_size=256)
    for name in "Tuned", "Rival", "Pupil":
        assert after.behaviors[name] == before.behaviors[name]


def test_one_line_says_what_is_set_aside(load, warnings):
    load(CONFIG, every_behavior=AUTO)
    assert warnings.messages == [
        "With the trainer auto, these hyperparameters are set aside: batch_size, beta, lambd, tau; "
        "'Rival' stays frozen; 'Pupil' stays bc."
    ]


@pytest.mark.parametrize(("default", "own"), [("ppo", "auto"), ("auto", "ppo"), ("auto", "auto")])
def test_no_hyperparameter_is_inherited_between_auto_and_another_trainer(load, default, own):
    run = load(
        f"default_settings: {{trainer_type: {default}, hyperparameters: {{batch_size: 77}}}}\n"
        f"behaviors: {{A: {{trainer_type: {own}}}}}"
    )
    expected = 77 if default == own else {"auto": 128, "ppo": 1024}[own]
    assert run.behaviors["A"].hyperparameters.batch_size == expected


@pytest.mark.parametrize(("size", "is_doubted"), [(10240, True), (100_000, False)])
def test_a_buffer_that_is_left_over_from_ppo_is_doubted(load, warnings, size, is_doubted):
    load(f"default_settings: {{trainer_type: auto, hyperparameters: {{buffer_size: {size}}}}}")
    assert any("auto needs none" in message for message in warnings.messages) == is_doubted


def test_it_needs_no_configuration(warnings):
    run = s.load_settings(None, every_behavior=AUTO)
    assert run.for_behavior("Any") == s.BehaviorSettings(**AUTO)
    assert not warnings.messages


def test_settings_objects_are_switched_too():
    given = s.RunSettings(behaviors={"A": s.BehaviorSettings(max_steps=9)})
    run = s.load_settings(given, every_behavior=AUTO)
    assert run == s.RunSettings(behaviors={"A": s.BehaviorSettings(**AUTO, max_steps=9)})


def test_poca_keeps_the_hyperparameters_of_ppo(load):
    run = load(CONFIG, every_behavior={"trainer_type": "poca"})
    assert run.behaviors["Runner"].trainer_type == "poca"
    assert run.behaviors["Runner"].hyperparameters.lambd == 0.9


@pytest.mark.parametrize(
    ("trainer", "message"), [("atuo", "trainer_type is 'atuo'"), ("bc", "demo_path is missing")]
)
def test_what_cannot_be_trained_is_refused(trainer, message):
    with pytest.raises(ConfigError, match=message):
        s.load_settings(None, every_behavior={"trainer_type": trainer})


@pytest.mark.parametrize(
    ("defaults", "own", "summary_freq", "normalize"),
    [
        (None, AUTO, 5000, True),
        (None, AUTO | {"summary_freq": 50000}, 50000, True),
        ({"max_steps": 9}, AUTO, 5000, True),
        ({"summary_freq": 20000}, AUTO, 20000, True),
        (AUTO, {}, 5000, True),
        (AUTO, {"trainer_type": "ppo"}, 50000, False),
        (AUTO | {"network_settings": {"normalize": True}}, {"trainer_type": "ppo"}, 50000, True),
    ],
)
def test_an_algorithm_fills_in_only_what_nobody_wrote(defaults, own, summary_freq, normalize):
    found = s.load_settings({"default_settings": defaults, "behaviors": {"A": own}}).behaviors["A"]
    assert (found.summary_freq, found.network_settings.normalize) == (summary_freq, normalize)


@pytest.mark.parametrize("as_object", [False, True])
def test_what_a_learner_had_filled_in_does_not_outlast_it(as_object):
    given = s.BehaviorSettings(**AUTO) if as_object else AUTO | {"network_settings": {}}
    run = s.load_settings({"behaviors": {"A": given}}, every_behavior={"trainer_type": "ppo"})
    assert run.behaviors["A"] == s.BehaviorSettings()


def test_a_learner_may_state_a_default_for_any_setting(monkeypatch):
    defaults = {
        "time_horizon": lambda max_steps: max_steps // 10,
        "network_settings": {"hidden_units": 7, "memory": {"memory_size": 6}},
        "reward_signals": {"extrinsic": {"gamma": 0.5}},
    }
    mine = attrs.evolve(BUILT_IN_ALGORITHMS["ppo"], defaults=defaults)
    monkeypatch.setitem(BUILT_IN_ALGORITHMS, "mine", mine)
    written = {"network_settings": {"memory": {}}, "reward_signals": {"extrinsic": {"strength": 2}}}

    bare = s.BehaviorSettings(trainer_type="mine", max_steps=90)
    read = s.behavior_from_dict({"trainer_type": "mine", "time_horizon": 3, **written})

    assert (bare.time_horizon, read.time_horizon) == (9, 3)
    assert bare.network_settings == s.NetworkSettings(hidden_units=7)
    assert read.network_settings.hidden_units == 7
    assert read.network_settings.memory == s.MemorySettings(memory_size=6)
    assert bare.reward_signals == {"extrinsic": s.ExtrinsicSettings(gamma=0.5)}
    assert read.reward_signals == {"extrinsic": s.ExtrinsicSettings(gamma=0.5, strength=2)}


def test_check_prints_a_configuration_that_needs_no_flag(load, tmp_path, capsys):
    switched = load(CONFIG, every_behavior=AUTO | {"max_steps": 5})
    capsys.readouterr()
    main(["check", str(tmp_path / "config.yaml"), "--trainer", "auto", "--max-steps", "5"])
    assert load(capsys.readouterr().out) == switched


@pytest.mark.parametrize("flag", ["--tr", "--tra", "--trai", "--train"])
def test_train_can_still_be_abbreviated(flag, capsys):
    assert main(["check", flag]) == 0
    assert "train_model: true" in capsys.readouterr().out


def test_the_resume_command_keeps_the_trainer():
    typed = ["--trainer", "auto", "--force"]
    assert resume_command(typed) == "kerasrl-train --trainer auto --resume"
