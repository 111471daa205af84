"""What was written against the release works on: `surface.txt` allows additions only."""

import inspect
import runpy
import sys
from pathlib import Path

import attrs
import pytest

import kerasrl
from tests.release.surface import describe, find_breaks, list_facts

RELEASED = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()


def test_every_released_name_argument_flag_and_setting_is_still_there():
    breaks = find_breaks(RELEASED, list_facts())
    assert not breaks, "\n".join(breaks)


def test_the_package_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kerasrl", "--version"])
    with pytest.raises(SystemExit):
        runpy.run_module("kerasrl", run_name="__main__")
    assert capsys.readouterr().out == f"kerasrl {kerasrl.__version__}\n"


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda path, *, behavior=None, device="cpu": 0, None),
        (lambda path, behavior=None: 0, None),
        (lambda path: 0, "lost: kerasrl.load_policy(behavior) by name"),
        (lambda file, *, behavior=None: 0, "lost: kerasrl.load_policy(path) by name"),
        (lambda *, path, behavior=None: 0, "lost: kerasrl.load_policy(path) at position 0"),
        (lambda path, *, behavior="A": 0, "lost: kerasrl.load_policy(behavior) = None"),
        (lambda path, device, *, behavior=None: 0, "new: kerasrl.load_policy needs device"),
        (lambda path=".", *, behavior=None: 0, None),
    ],
    ids=lambda value: str(inspect.signature(value)) if callable(value) else "",
)
def test_a_changed_signature_is_a_break_unless_it_only_adds(changed, expected):
    released = [fact for fact in RELEASED if fact.startswith("kerasrl.load_policy")]
    breaks = find_breaks(released, describe("kerasrl.load_policy", changed))
    assert expected in breaks if expected else not breaks


def test_a_lost_name_attribute_or_flag_is_a_break(monkeypatch):
    settings = kerasrl.settings
    memory = attrs.make_class("MemorySettings", {"sequence_length": attrs.field(default=1)})
    monkeypatch.setattr(settings, "MemorySettings", memory)
    monkeypatch.delattr(settings, "Lesson")
    monkeypatch.delattr(kerasrl.DemoWriter, "close")

    breaks = find_breaks([*RELEASED, "kerasrl export --gone takes 1"], list_facts())

    assert set(breaks) >= {
        "lost: kerasrl.settings.MemorySettings.memory_size",
        "lost: kerasrl.settings.Lesson",
        "lost: kerasrl.DemoWriter.close",
        "lost: kerasrl export --gone takes 1",
    }
