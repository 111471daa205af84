import contextlib
import errno
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.store.saves import CheckpointStore
from kerasrl.system import windows
from tests.locks import held_open
from tests.store.runs import (
    Crash,
    contents,
    failing_disk,
    folder_of,
    names,
    opened,
    resumed,
    save_steps,
    state,
)

AWKWARD_NAMES = [
    *["../x", "a/b", "a\\b", "/x", "..", "", "CON", "[red]", "x" * 300, "é", "e\u0301"],
    *["run_logs", "RUN_LOGS", "configuration.yaml", ".lock", "X", "x", "X-best", "X.onnx", "best"],
]


def enter(results, **flags):
    with folder_of(results, **flags) as folder:
        return folder


def test_the_names_that_users_know(tmp_path):
    folder, run = enter(tmp_path), tmp_path / "run"
    assert folder.model("Ball v1.2") == run / "Ball v1.2.onnx"
    assert folder.best_model("Ball v1.2") == run / "Ball v1.2-best.onnx"
    assert folder.numbered_model("Ball v1.2", 5) == run / "Ball v1.2" / "Ball v1.2-5.onnx"
    assert folder.serving("Ball v1.2") == run / "Ball v1.2" / "saved_model"


@pytest.mark.parametrize("inference", [False, True])
def test_an_existing_run_needs_a_flag_and_a_missing_one_cannot_resume(tmp_path, inference):
    with pytest.raises(ConfigError, match="no run 'run' to resume"):
        enter(tmp_path, resume=True, inference=inference)
    assert names(tmp_path) == []
    enter(tmp_path)
    (tmp_path / "run" / "run_logs" / "Player-0.log").touch()
    enter(tmp_path)  # A start that came to nothing does not count.
    (tmp_path / "run" / "run_logs" / "saves").mkdir()
    with pytest.raises(ConfigError, match=r"already exists.*--resume.*--force"):
        enter(tmp_path, inference=inference)


def put(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_failed_start_needs_no_force_whatever_a_writer_left(tmp_path):
    left = ["run_logs/wandb/run-1/files/config.yaml", "scores.csv", "board/events.out.tfevents.1"]
    put(enter(tmp_path).path, *left)
    before = contents(tmp_path)
    enter(tmp_path)
    assert contents(tmp_path) == before


def test_a_failed_start_with_force_needs_none_the_next_time(tmp_path):
    earlier_run(tmp_path)
    enter(tmp_path, force=True)
    assert names(enter(tmp_path).path / ".replaced") == ["1"]


@pytest.mark.parametrize(
    "file",
    [
        *["A.onnx", "A/A-5.onnx", "A/A-5/checkpoint.json", "A/A-5/variables.index"],
        *["A/checkpoint.pt", "A/saved_model/1/saved_model.pb", "configuration.yaml"],
    ],
)
def test_any_part_of_a_run_needs_a_flag(tmp_path, file):
    put(tmp_path / "run", file)
    with pytest.raises(ConfigError, match="already exists"):
        enter(tmp_path)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_without_locks_there_is_a_warning_and_nothing_to_clear(tmp_path, monkeypatch, caplog, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with folder_of(tmp_path):  # It never leaves, as if it had been killed.
        enter(tmp_path, resume=True)
    assert caplog.text.count("has no locks") == 2


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
def test_only_inference_works_on_a_folder_that_cannot_be_written(tmp_path, monkeypatch, code):
    def acquire(*_, **__):
        raise OSError(code, os.strerror(code))

    save_steps(tmp_path, [10])
    before = contents(tmp_path)
    monkeypatch.setattr(filelock.FileLock, "acquire", acquire)

    with folder_of(tmp_path, resume=True, inference=True) as folder:
        assert CheckpointStore(folder).resume().behaviors["A"].step == 10
        (folder.logs / "Player-0.log").touch()
    assert contents(tmp_path) == before
    with pytest.raises(CheckpointError, match="--results-dir"):
        enter(tmp_path, resume=True)


def test_a_change_of_directory_takes_nothing_with_it(tmp_path, monkeypatch):
    put(tmp_path, "game/level", "other/A.onnx")
    monkeypatch.chdir(tmp_path)
    with folder_of("results") as folder:
        assert folder.shown(folder.model("A")) == Path("results/run/A.onnx")
        monkeypatch.chdir("game")
        CheckpointStore(folder).save({"A": state(10)}, {})
        assert folder.shown(folder.model("A")) == tmp_path / "results/run/A.onnx"
        assert folder.source("other") == tmp_path / "other"

    assert names(tmp_path / "game") == ["level"]
    assert resumed(tmp_path / "results").behaviors["A"].step == 10


def test_a_results_path_that_is_a_file_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(CheckpointError, match="--results-dir"):
        enter(tmp_path / "file")


@pytest.mark.slow
def test_a_second_trainer_is_refused_until_the_first_is_killed(tmp_path):
    script = (
        "import sys; from kerasrl.store.open_run import OpenRun\n"
        "from kerasrl.settings import CheckpointSettings\n"
        "with OpenRun(CheckpointSettings(results_dir=sys.argv[1], run_id='run')):\n"
        "    print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        for flags in [{}, {"resume": True}, {"force": True}]:
            with pytest.raises(ConfigError, match="Another kerasrl process"):
                enter(tmp_path, **flags)
        first.kill()
    enter(tmp_path, resume=True)


def test_no_run_id_leaves_the_results_folder(tmp_path):
    for run_id in ["../x", "a/b", str(tmp_path / "x"), "..", ".", "CON"]:
        assert enter(tmp_path / "results", run_id=run_id).path.resolve().parent.name == "results"
    assert names(tmp_path) == ["results"]


def test_no_behavior_clashes_with_anything_even_after_a_resume(tmp_path):
    with opened(tmp_path) as store:
        store.save({name: state(step) for step, name in enumerate(AWKWARD_NAMES)}, {})

    folder = enter(tmp_path, resume=True)
    paths = [folder.logs, folder.path / "configuration.yaml", folder.path / ".lock"]
    for name in reversed(AWKWARD_NAMES):
        paths += [folder.behavior(name), folder.model(name), folder.best_model(name)]
    assert len({path.name.lower() for path in paths}) == len(paths)
    assert {path.resolve().parent for path in paths} == {folder.path.resolve()}
    for step, (name, saved) in enumerate(resumed(tmp_path).behaviors.items()):
        assert (name, saved.step) == (AWKWARD_NAMES[step], step)
        assert saved.path.parent == folder.behavior(name)


def earlier_run(results):
    home = save_steps(results, [10, 20])
    (home / "saved_model" / "7").mkdir(parents=True)
    for name in ["A/events.out.tfevents.1.x", "A/A-20.onnx", "A.onnx", "notes.txt"]:
        (home.parent / name).touch()
    return home


def test_force_moves_the_run_aside_but_not_what_is_served_or_the_users(tmp_path):
    home = earlier_run(tmp_path)

    folder = enter(tmp_path, force=True)

    assert set(names(folder.path)) - {".lock"} == {".replaced", "A", "notes.txt", "run_logs"}
    assert names(home) == ["saved_model"]
    assert not list(tmp_path.rglob("*tfevents*"))
    assert folder.relocated(home / "A-20") == folder.path / ".replaced/1/A/A-20"
    assert folder.relocated(home / "A-20").is_dir()
    assert resumed(tmp_path).behaviors == {}


def test_a_crash_during_force_never_leaves_half_a_run(tmp_path, monkeypatch):
    earlier_run(tmp_path / "start")
    for changes in itertools.count():
        results = shutil.copytree(tmp_path / "start", tmp_path / str(changes))
        with (
            failing_disk(monkeypatch, after=changes, error=Crash()) as failures,
            contextlib.suppress(Crash),
        ):
            enter(results, force=True)
        if not failures:
            break
        forced = shutil.copytree(results, tmp_path / f"{changes} forced")
        enter(forced, force=True)
        is_moved = (results / "run/.replaced/1").exists()
        assert bool(resumed(results).behaviors) != is_moved
        for home in (
            results / "run" / (".replaced/1/A" if is_moved else "A"),
            forced / "run/.replaced/1/A",
        ):
            assert names(home)[:3] == ["A-10", "A-20", "A-20.onnx"]
        assert any(results.rglob("*tfevents*")) != is_moved
    assert changes > 10


@pytest.mark.parametrize(
    "held",
    ["A/events.out.tfevents.1.x", "A.onnx", "A/A-20/checkpoint.json", "run_logs/Player-0.log"],
)
def test_force_moves_nothing_if_a_file_is_held_open(tmp_path, held):
    run = earlier_run(tmp_path).parent
    put(run, "run_logs/Player-0.log")
    before = contents(tmp_path)

    with held_open(run / held), pytest.raises(CheckpointError, match=r"kept.*TensorBoard"):
        enter(tmp_path, force=True)

    assert contents(tmp_path) == before
    assert not list(run.glob(".replac*"))
    assert resumed(tmp_path).behaviors["A"].step == 20


def test_paths_too_long_for_windows_are_refused_before_they_are_used(tmp_path, monkeypatch):
    def results_of(length):
        return tmp_path / ("x" * (length - len(str(tmp_path)) - 1))

    monkeypatch.setattr(windows, "are_paths_limited", lambda: True)
    # /run/A/saved_model/.draft-12345678/variables/variables.data-00000-of-00001 has 74 characters.
    with pytest.raises(ConfigError, match=r"needs 260.*--results-dir.*LongPathsEnabled"):
        enter(results_of(260 - 74))
    assert names(tmp_path) == []
    folder = enter(results_of(259 - 74))
    assert folder.behavior("A").name == "A"
    with pytest.raises(ConfigError, match="needs 260"):
        folder.behavior("AB")


@pytest.mark.parametrize("flag", ["resume", "force"])
def test_inference_overwrites_nothing(tmp_path, flag):
    earlier_run(tmp_path)
    before = contents(tmp_path)
    save_steps(tmp_path, [30], inference=True, **{flag: True})
    assert contents(tmp_path) == before
