"""Holds docs/settings.md to the code."""

import re
from pathlib import Path

import attrs
import pytest
import yaml

from kerasrl import settings as s
from kerasrl.cli.flags import TRAINING_FLAGS
from kerasrl.settings.behaviors import BUILT_IN_DEFAULT, BUILT_IN_SIGNALS
from kerasrl.settings.parameters import SAMPLERS

PAGE = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^##+ ([^\n]+)\n(.*?)(?=^##|\Z)", PAGE, flags=re.MULTILINE | re.DOTALL))
CLASSES = {
    "Top level": [s.RunSettings],
    "A behavior": [s.BehaviorSettings],
    "Hyperparameters of ppo and poca": [s.PPOSettings],
    "Hyperparameters of sac": [s.SACSettings, s.ReplaySettings],
    "Hyperparameters of auto": [s.AutoSettings],
    "Hyperparameters of bc": [s.BCSettings],
    "network_settings": [s.NetworkSettings],
    "memory": [s.MemorySettings],
    "reward_signals": [*BUILT_IN_SIGNALS.values(), s.CustomSignalSettings],
    "behavioral_cloning": [s.CloningSettings],
    "init_mapping": [s.InitMapping],
    "self_play": [s.SelfPlaySettings],
    "sampler_parameters": list(SAMPLERS.values()),
    "A lesson": [s.Lesson],
    "completion_criteria": [s.CompletionCriteria],
    "env_settings": [s.EnvSettings],
    "An assignment of agents": [s.AgentAssignment],
    "evaluation": [s.EvaluationSettings],
    "engine_settings": [s.EngineSettings],
    "checkpoint_settings": [s.CheckpointSettings],
    "torch_settings": [s.TorchSettings],
    "Plug-ins": [s.Plugin],
}


def rows(heading):
    """Each setting in a section's table, with the cells after its name."""
    found = re.findall(r"^\| `([\w-]+)`[ *+]*\|(.*)\|$", SECTIONS[heading], flags=re.MULTILINE)
    return {name: [cell.strip() for cell in cells.split("|")] for name, cells in found}


def test_every_class_has_a_table():
    exported = {x for name in s.__all__ if isinstance(x := getattr(s, name), type) and attrs.has(x)}
    assert exported - {s.Parameter} == {kind for kinds in CLASSES.values() for kind in kinds}


@pytest.mark.parametrize("heading", CLASSES)
def test_every_setting_is_listed_with_its_default(heading):
    table = rows(heading)
    fields = [(kind, field) for kind in CLASSES[heading] for field in attrs.fields(kind)]
    assert table.keys() == {field.name for _, field in fields}
    for kind, field in fields:
        cell = table[field.name][0]
        default = field.metadata.get(BUILT_IN_DEFAULT, field.default)
        if default is attrs.NOTHING:
            assert cell == "required"
        elif not isinstance(default, attrs.Factory):
            own = re.search(r"for `rnd` (\S+)", cell) if kind is s.RNDSettings else None
            documented = yaml.safe_load(own[1] if own else cell.split("`")[1])
            assert field.converter(documented) == default, field.name


def test_every_flag_is_listed_beside_its_setting():
    flags = [flag for group in TRAINING_FLAGS.values() for flag in group]
    for flag in flags:
        section, _, key = flag.key.partition(".")
        if section in SECTIONS:
            assert rows(section)[key][1] == f"`{flag.name}`"
        else:
            assert flag.name in rows("Other flags")
    names = {flag.name for flag in flags} | {"--set", "--trust", "--torch", "--tensorflow"}
    assert set(re.findall(r"`(--[\w-]+)`", PAGE)) == names


def test_the_examples_load(load):
    for example in re.findall(r"```yaml\n(.*?)```", PAGE, flags=re.DOTALL):
        assert load(example) != s.RunSettings()
