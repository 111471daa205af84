import os
import shutil

import pytest

from kerasrl.errors import ConfigError
from kerasrl.store.manifests import Entry
from kerasrl.store.pruning import CheckpointHistory
from tests.store.runs import names, opened, resumed, save_steps, state, value_of


def take_turns(behaviors, rounds, keep):
    """Every save holds all behaviors, and is a numbered checkpoint of one of them."""
    history = CheckpointHistory()
    for serial in range(rounds * behaviors):
        fields = {"folder": "x", "name": "x", "checksum": "", "reward": None, "time": 0}
        fields |= {"serial": serial, "step": serial, "is_best": False, "keep": keep}
        written = {
            str(n): Entry(**fields, is_numbered=n == serial % behaviors) for n in range(behaviors)
        }
        history = history.extended(written).pruned()
    return history


@pytest.mark.parametrize(("keep", "numbered"), [(5, 5), (0, 7)])
@pytest.mark.parametrize("behaviors", [2, 8, 30])
def test_up_to_eight_behaviors_keep_every_moment_and_more_take_no_more_room(
    behaviors, keep, numbered
):
    history = take_turns(behaviors, rounds=7, keep=keep)

    for name in history.checkpoints:
        assert len(history.numbered(name)) == numbered
        whole = min(behaviors, 8) * numbered
        assert whole <= len(history.entries(name)) <= whole + numbered * (behaviors > 8)


def test_going_back_restores_one_moment_however_unlike_the_behaviors_paces(tmp_path):
    with opened(tmp_path) as store:
        store.save({"Resting": state(1)}, {})
        for step, name in enumerate("ABCCBCCC", start=2):
            states = {x: state(step) for x in ["A", "B", "C", *["Resting"] * (step > 4)]}
            store.save(states, {"lesson": step}, numbered=[name])

    run = resumed(tmp_path, 2)

    steps = {name: value_of(saved) for name, saved in run.behaviors.items()}
    assert (steps, run.run_state) == ({"Resting": 1, "A": 2, "B": 2, "C": 2}, {"lesson": 2})


def test_a_moment_that_is_not_whole_is_refused_with_those_that_are(tmp_path):
    with opened(tmp_path) as store:
        for step in (1, 2, 3):
            store.save({x: state(step, keep=5) for x in "AB"}, {}, numbered=["A"])
    shutil.rmtree(tmp_path / "run/B/autosave-1")

    with pytest.raises(ConfigError, match=r"not 'B' as of then.*whole: 2, 3\."):
        resumed(tmp_path, 1)


def test_stops_push_out_only_other_stops_and_go_with_the_checkpoints_of_their_time(tmp_path):
    def save(step, *, is_stop):
        store.save({"A": state(step)}, {}, numbered=["A"], stopped=["A"] * is_stop)
        return [entry.step for entry in store.numbered("A")]

    with opened(tmp_path) as store:
        for step in (10, 20):
            save(step, is_stop=False)
        assert [save(step, is_stop=True) for step in (20, 21, 22, 23)][-1] == [10, 20, 22, 23]
        assert save(30, is_stop=False) == [20, 22, 23, 30]
        assert save(40, is_stop=False) == [30, 40]


def test_what_is_kept_outlives_pruning_and_resumes(tmp_path):
    with opened(tmp_path) as store:
        store.save({"A": state(1)}, {}, best=["A"])
        store.keep("A", store.best("A"), "earlier-best")
        store.save({"A": state(2)}, {}, labels={"A": ["passed-easy"]})
    for start in (10, 20):
        with opened(tmp_path, resume=True) as store:
            for step in range(start, start + 3):
                store.save({"A": state(step)}, {}, numbered=["A"], best=["A"])

    assert names(tmp_path / "run/A") == ["A-21", "A-22", "best-1", "kept-2"]
    assert [x.labels for x in store.kept("A")] == [("earlier-best",), ("passed-easy",)]
    assert value_of(resumed(tmp_path, 2).behaviors["A"]) == 2


def test_a_save_touches_no_more_files_when_more_are_kept(tmp_path, monkeypatch):
    def counted(operation):
        return lambda *args, **options: calls.append(operation) or operation(*args, **options)

    calls, counts = [], []
    for name in ("stat", "lstat", "scandir", "listdir", "unlink"):
        monkeypatch.setattr(os, name, counted(getattr(os, name)))
    with opened(tmp_path) as store:
        for step in range(20):
            calls.clear()
            store.save({"A": state(step, keep=0)}, {}, numbered=["A"])
            counts.append(len(calls))

    assert counts[19] == counts[4]


def test_what_could_not_be_deleted_goes_with_the_next_save(tmp_path, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError("in use")

    home = save_steps(tmp_path, [10, 20])
    with opened(tmp_path, resume=True) as store:
        with monkeypatch.context() as patch:
            patch.setattr("kerasrl.store.pruning.remove", refuse)
            store.save({"A": state(30)}, {}, numbered=["A"])
        assert "Could not delete" in caplog.text
        store.save({"A": state(40)}, {}, numbered=["A"])

    assert names(home) == ["A-30", "A-40"]
    assert names(home.parent / "run_logs/saves") == ["save-000003.json", "save-000004.json"]
