"""`hyperparameters` may be of any attrs class, written without kerasrl's helpers."""

import enum
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import attrs
import pytest

from kerasrl import Algorithm
from kerasrl import settings as s
from kerasrl.learners.registry import BUILT_IN_ALGORITHMS


class Loss(enum.Enum):
    HUBER = "huber"
    SQUARED = "squared"


@attrs.define
class Exploration:
    start: float = 1.0
    steps: "int" = 1000


@attrs.define
class PlainSettings:
    learning_rate: float = attrs.field(default=1e-3, validator=attrs.validators.gt(0))
    double: bool = False
    widths: list[int] = attrs.Factory(list)
    bounds: tuple[float, int] = (0.0, 1)
    tags: frozenset[str] = frozenset()
    rates: Sequence[float] = ()
    weights: dict[int, float] = attrs.Factory(dict)
    extras: dict = attrs.Factory(dict)
    loss: Loss = Loss.HUBER
    order: Literal[1, 2, "Max"] = 1
    target: float | Literal["auto"] | None = "auto"
    table: Path | None = None
    exploration: Exploration = attrs.Factory(Exploration)
    phases: list[Exploration] = attrs.Factory(list)
    _hidden: int = 0
    derived: int = attrs.field(default=0, init=False)


@pytest.fixture(autouse=True)
def plain_trainer(monkeypatch):
    algorithm = Algorithm(name="plain", settings=PlainSettings, make_learner=None)
    monkeypatch.setitem(BUILT_IN_ALGORITHMS, "plain", algorithm)


START = "default_settings:\n  trainer_type: plain\n  hyperparameters:\n"
EVERY_KIND = """\
    learning_rate: 3e-4
    double: "off"
    widths: [1e2, 64]
    bounds: [-1, 5]
    tags: [b, 007]
    rates: [.5]
    weights: {3: 1}
    extras: {a: [1, "2"]}
    loss: Squared
    order: max
    target: 2
    table: a/b
    exploration: {steps: 5e3}
    phases: [{start: 0.5}]
    hidden: 4
  network_settings: {memory: {}}
behaviors:
  Heir: {hyperparameters: {double: yes, target: None}}
"""


def test_values_follow_plain_annotations_and_are_inherited_and_stored(load):
    run = load(START + EVERY_KIND)
    meant = PlainSettings(
        learning_rate=0.0003,
        widths=[100, 64],
        bounds=(-1.0, 5),
        tags=frozenset({"b", "007"}),
        rates=(0.5,),
        weights={3: 1.0},
        extras={"a": [1, "2"]},
        loss=Loss.SQUARED,
        order="Max",
        target=2.0,
        table=Path("a/b"),
        exploration=Exploration(steps=5000),
        phases=[Exploration(start=0.5)],
        hidden=4,
    )
    survivor = run.behaviors["Heir"]
    assert run.default_settings.hyperparameters == meant
    assert survivor.hyperparameters == attrs.evolve(meant, double=True, target=None)
    assert load(s.dump_settings(run)) == run
    assert s.behavior_from_dict(json.loads(json.dumps(s.settings_to_dict(survivor)))) == survivor


@pytest.mark.parametrize(
    ("written", "line", "words"),
    [
        ("learning_rate: 0", 4, "learning_rate is refused: 'learning_rate' must be > 0"),
        ("learning_rat: 1", 4, "learning_rat is not a setting here. Rename it to 'learning_rate'"),
        ("widths:\n    - 1\n    - wide", 6, "widths[1] is 'wide'. Write a number"),
        ("widths: 64", 4, "widths is '64', but must be a list"),
        ("bounds: [1]", 4, "bounds is a list of 1. Write 2 values"),
        ("weights:\n      3: 1\n      4: x", 6, "weights.4 is 'x'. Write a number"),
        ("loss: hubber", 4, "loss is 'hubber'. Did you mean huber?"),
        ("table: [a]", 4, "table is a list. Write some text"),
        ("phases:\n    - {}\n    - steps: x", 6, "phases[1].steps is 'x'. Write a number"),
        ("derived: 1", 4, "derived is not a setting here"),
    ],
)
def test_each_fault_gets_its_line_and_a_remedy(refusal, written, line, words):
    assert f"line {line}: default_settings.hyperparameters.{words}" in refusal(
        f"{START}    {written}\n"
    )
