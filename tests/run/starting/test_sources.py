"""Which checkpoint a behavior starts from."""

import pytest

from kerasrl.errors import ConfigError
from kerasrl.run.starting.sources import WeightSources, secure_start
from kerasrl.settings import load_settings
from kerasrl.store.open_run import OpenRun
from tests.store.runs import save_steps

GYM = {"env_settings": {"env_path": "gym:CartPole-v1"}}


def start(results, name="A", config=None, *, has_saves=False, **flags):
    """Opens a run, and returns the step of the checkpoint that `name` starts from, or None."""
    given = {"results_dir": str(results), "run_id": "new"} | flags
    run = load_settings((config or {"default_settings": {}}) | {"checkpoint_settings": given})
    with OpenRun(run.checkpoint_settings) as folder:
        secure_start(run, folder)
        sources = WeightSources(run, folder, has_saves=has_saves)
        settings = run.for_behavior(name, only_behavior=True)
        found = sources.find(name, settings, expected={name, *run.behaviors})
    return found and found.step


@pytest.fixture
def results(tmp_path):
    """Holds the run "run", whose one behavior A is at step 5."""
    save_steps(tmp_path, [5])
    return tmp_path


@pytest.mark.parametrize("typed", [{}, {"initialize_from": "run"}])
def test_a_resume_that_finds_no_save_starts_as_the_run_began(results, typed):
    start(results, initialize_from="run")
    assert [start(results, resume=True, **typed), start(results, resume=True)] == [5, 5]


def test_a_new_start_forgets_a_failed_one(results):
    start(results, initialize_from="run")
    assert [start(results), start(results, resume=True)] == [None, None]


@pytest.mark.parametrize("typed", [{}, {"initialize_from": "run"}])
def test_a_run_that_started_from_its_own_past_finds_that_again(results, typed):
    assert start(results, run_id="run", initialize_from="run", force=True) == 5
    assert start(results, run_id="run", resume=True, **typed) == 5


def test_a_source_that_has_gone_stops_only_a_run_without_saves(results):
    start(results, initialize_from="run")
    (results / "run").rename(results / "moved")
    with pytest.raises(ConfigError, match="does not exist"):
        start(results, resume=True)
    assert start(results, resume=True, has_saves=True) is None


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        pytest.param({"default_settings": {}}, None, id="A may come later"),
        pytest.param({"default_settings": {}, "behaviors": {"B": {}}}, None, id="also if listed"),
        pytest.param({"behaviors": {"A": {}, "B": {}}}, None, id="A is listed"),
        pytest.param({"behaviors": {"B": {}}}, 5, id="no other can train"),
        pytest.param(GYM, 5, id="no other can come"),
    ],
)
def test_a_behavior_gets_anothers_weights_only_if_it_must_be_that_one(results, config, expected):
    assert start(results, "B", config, initialize_from="run") == expected


def test_a_default_init_path_gives_a_new_behavior_nobodys_weights(results, caplog):
    def config(path):
        return {"default_settings": {"init_path": str(results / path)}}

    assert start(results, "A", config("run")) == 5
    assert start(results, "B", config("run")) is None
    assert "no behavior 'B', so that one starts afresh" in caplog.text
    assert start(results, "B", config("run/A")) == 5


def test_a_run_with_none_of_the_listed_behaviors_is_refused(results):
    with pytest.raises(ConfigError, match="has no behavior 'B', only 'A'"):
        start(results, "B", {"behaviors": {"B": {}, "C": {}}}, initialize_from="run")
