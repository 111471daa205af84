import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from kerasrl import settings as s
from kerasrl.envs.kinds import missing_paths
from kerasrl.errors import ConfigError

CONFIGS = Path(__file__).parents[2] / "config"

EVERYTHING = """
behaviors:
  "007":
    trainer_type: sac
    hyperparameters: {steps_per_update: 2.5}
    network_settings:
      memory: {}
      encoders: {image: "mine:Eye", vector: {import_path: "mine:Ear", options: {depth: 2}}}
    reward_signals:
      gail: {demo_path: 'C:\\new\\a.demo'}
      novelty: {import_path: "mine:Novelty", options: {rate: 1e-3, tag: "1e-3", off: None}}
    self_play: {}
    behavioral_cloning: {demo_path: démos, num_epoch: null}
  Copy: {trainer_type: bc, demo_path: demos}
environment_parameters:
  switch: true
  size:
    curriculum:
      - name: "null"
        value: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [3, 4]]}}
        completion_criteria: {behavior: Copy, measure: statistic, statistic: Game/Wins}
      - {name: 2, value: 5}
env_settings:
  env_args: [-level, 010]
  env_kwargs: {sizes: [1, 2.0], names: {3: three}, map: "None"}
  agents: {"red_*": {team: 1}}
stats_writers: ["mine:Writer"]
"""


def test_every_kind_of_section(load):
    run = load(EVERYTHING)
    behavior = run.behaviors["007"]
    assert behavior.network_settings.memory == s.MemorySettings()
    assert behavior.network_settings.encoders == {
        "image": s.Plugin("mine:Eye"),
        "vector": s.Plugin("mine:Ear", {"depth": 2}),
    }
    assert list(behavior.reward_signals) == ["gail", "novelty"]
    assert behavior.reward_signals["novelty"].options == {"rate": 0.001, "tag": "1e-3", "off": None}
    assert behavior.behavioral_cloning == s.CloningSettings(demo_path="démos", num_epoch=3)
    assert run.environment_parameters["switch"].curriculum == (
        s.Lesson(name="switch", value=s.ConstantSampler(value=1)),
    )
    assert run.environment_parameters["size"].curriculum[0].value.intervals == ((1, 2), (3, 4))
    assert run.env_settings.env_args == ("-level", "010")
    assert run.env_settings.env_kwargs == {"sizes": [1, 2.0], "names": {3: "three"}, "map": "None"}
    assert run.env_settings.agents == {"red_*": s.AgentAssignment(team=1)}


def test_settings_survive_yaml_json_and_pickle(load):
    run = load(EVERYTHING)
    assert load(s.dump_settings(run)) == run
    assert b"Written" not in pickle.dumps(run)
    assert pickle.loads(pickle.dumps(run)) == run
    copy = run.behaviors["Copy"]
    assert s.behavior_from_dict(json.loads(json.dumps(s.settings_to_dict(copy)))) == copy


def test_any_object_from_python_can_be_recorded(load):
    options = {"grid": np.eye(2), "scale": np.float32(2), "kind": range(3)}
    run = s.RunSettings(env_settings=s.EnvSettings(env_kwargs=options))
    recorded = load(s.dump_settings(run)).env_settings.env_kwargs
    assert recorded == {"grid": [[1, 0], [0, 1]], "scale": 2, "kind": "range(0, 3)"}


def test_a_dict_may_hold_settings_objects():
    data = {
        "behaviors": {"A": s.BehaviorSettings(time_horizon=9)},
        "env_settings": s.EnvSettings(seed=4),
    }
    run = s.load_settings(data, {"env_settings": {"num_areas": 2}}, every_behavior={"max_steps": 7})
    assert run.behaviors["A"] == s.BehaviorSettings(time_horizon=9, max_steps=7)
    assert run.env_settings == s.EnvSettings(seed=4, num_areas=2)


def test_behaviors_inherit_completed_defaults(load):
    run = load("""
default_settings:
  trainer_type: ppo
  max_steps: 9
  hyperparameters: {batch_size: 32, beta: 0.1}
  network_settings: {hidden_units: 8}
behaviors:
  Same:
    hyperparameters: {learning_rate_schedule: constant}
    network_settings: {num_layers: 1}
    reward_signals: {rnd: {}}
  Other: {trainer_type: sac}
""")
    same, other = run.behaviors.values()
    assert same.hyperparameters == s.PPOSettings(
        batch_size=32,
        beta=0.1,
        learning_rate_schedule="constant",
        beta_schedule="linear",
        epsilon_schedule="linear",
    )
    assert same.network_settings == s.NetworkSettings(hidden_units=8, num_layers=1)
    assert list(same.reward_signals) == ["extrinsic", "rnd"]
    assert (other.max_steps, other.hyperparameters) == (9, s.SACSettings(batch_size=32))
    assert load(s.dump_settings(run)) == run


def test_encoding_size_yields_to_network_settings(load, warnings):
    signals = load("""
default_settings:
  reward_signals:
    curiosity: {encoding_size: 32}
    rnd: {encoding_size: 32, network_settings: {num_layers: 1}}
""").default_settings.reward_signals
    assert [signal.network_settings.hidden_units for signal in signals.values()] == [32, 128]
    assert warnings.text.count("deprecated") == 2


@pytest.mark.parametrize(
    ("behavior", "words"),
    [
        ("network_settings: {num_epoch: 3}", "belongs under behaviors.A.hyperparameters"),
        ("self_play: {play_against_current_self_ratio: 1}", "is ignored"),
        ("self_play: {play_against_latest_model_ratio: 2}", "from 0 to 1"),
        ("framework: pytorch", "obsolete"),
        ("time_horizon: 64.5", "cut to 64"),
        ("hyperparameters: {buffer_size: 10}", "less than one batch"),
    ],
)
def test_what_mlagents_accepts_only_warns(load, warnings, behavior, words):
    load(f"behaviors:\n  A:\n    trainer_type: ppo\n    {behavior}\n")
    (message,) = warnings.messages
    assert "config.yaml, line 4: " in message
    assert words in message


@pytest.mark.parametrize(
    ("content", "meant"),
    [
        ("default_settings: {network_settings: {normalise: true}}", "normalize"),
        ("default_settings: {network_settings: {memory: {memorySize: 8}}}", "memory_size"),
        ("default_settings: {network_settings: {learning_rat: 1}}", "learning_rate"),
        ("default_settings: {network_settings: {layers: 3}}", "num_layers"),
        ("default_settings: {self_play: {windw: 3}}", "window"),
        ("default_settings: {behavioral_cloning: {demo_path: a, strenght: 1}}", "strength"),
        ("torch_settings: {Device: cpu}", "device"),
        (
            "environment_parameters: {a: {curriculum: [{name: a, value: 1, "
            "completion_criteria: {behavior: A, treshold: 1}}, {name: b, value: 2}]}}",
            "threshold",
        ),
        ("Old: {trainer: ppo, hiden_units: 8}", "hidden_units"),
        ("Old: {thresholds: [1], parameters: {a: [1, 2]}, mesure: progress}", "measure"),
    ],
)
def test_a_key_that_is_nearly_a_real_one_is_refused(refusal, content, meant):
    assert f"'{meant}'" in refusal(content)


def test_an_inherited_doubt_is_told_once(load, warnings):
    load("default_settings: {time_horizon: 1.5}\nbehaviors: {A: {}, B: {}}")
    assert len(warnings.messages) == 1


def test_doubtful_lessons_warn(load, warnings):
    run = load("""
behaviors: {Walker: {}}
environment_parameters:
  size:
    curriculum:
      - {name: a, value: 1, completion_criteria: {behavior: Walkr}}
      - {name: b, value: 2, completion_criteria: {behavior: Walker}}
""")
    assert run.environment_parameters["size"].curriculum[1].completion_criteria is None
    last, unknown = warnings.messages
    assert "line 7" in last
    assert "line 6" in unknown


def test_missing_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demos" / "good").mkdir(parents=True)
    (tmp_path / "Game.x86_64").touch()
    behavior = {
        "behavioral_cloning": {"demo_path": "demos\\good"},
        "reward_signals": {"gail": {"demo_path": "demos/bad"}},
    }
    (message,) = missing_paths(s.load_settings({"behaviors": {"A": behavior}}))
    assert message.startswith("behaviors.A.reward_signals.gail.demo_path is 'demos/bad'")
    for path, count in [("Game", 0), ("Game.exe", 0), ("gym:Any", 0), ("Other", 1)]:
        run = s.RunSettings(env_settings=s.EnvSettings(env_path=path))
        assert len(missing_paths(run)) == count


def test_changed_settings():
    old = {"a": 1, "section": {"b": 2, "c": 3}, "gone": 4}
    new = {"a": 1, "section": {"b": 5, "c": 3}, "added": {"d": 6}}
    assert s.changed_settings(old, new) == [
        ("section.b", 2, 5),
        ("gone", 4, None),
        ("added", None, {"d": 6}),
    ]


@pytest.mark.parametrize(
    "path", sorted(CONFIGS.rglob("*.yaml")), ids=lambda path: path.relative_to(CONFIGS).as_posix()
)
def test_shipped_configurations_load_without_warnings(path, warnings):
    run = s.load_settings(path)
    assert run.behaviors or run.default_settings
    assert warnings.messages == []


@pytest.mark.slow
def test_real_configurations(real, load):
    expected = json.loads((real / "configs" / "expected.json").read_text(encoding="utf-8"))
    refused = {}
    for name, facts in expected.items():
        try:
            run = s.load_settings(real / "configs" / name, may_use_editor=True)
        except ConfigError as error:
            refused[name] = str(error)
            continue
        assert set(facts.get("behaviors", ())) <= run.behaviors.keys(), name
        assert load(s.dump_settings(run)) == run, name
    assert list(refused) == ["users/ctf_curriculum.yaml"]
    assert "sequence_length is 1500" in refused["users/ctf_curriculum.yaml"]
