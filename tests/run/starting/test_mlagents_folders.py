"""--resume on a folder that `mlagents-learn` wrote."""

import contextlib
import itertools
import json
import logging
import os
import shutil

import gymnasium
import numpy as np
import pytest
import yaml

import kerasrl
from kerasrl.errors import ConfigError
from kerasrl.run.remaining import find_remaining
from kerasrl.run.starting.sources import WeightSources, find_saves, secure_start
from kerasrl.settings import behavior_from_dict, load_settings, resolve_seeds
from kerasrl.store.checkpoint import open_checkpoint
from kerasrl.store.events import read_curves
from kerasrl.store.originals import as_mlagents_left
from kerasrl.store.saves import CheckpointStore
from tests.run.event_files import REWARD, write_events
from tests.run.starting.test_mlagents_resuming import CHECKPOINTS, SHARED
from tests.store.mlagents.torch_writer import archive, entries
from tests.store.runs import Crash, contents, failing_disk, folder_of, state

LESSON, ELO = "Environment/Lesson Number/size", "Self-play/ELO"


def lessons(*names):
    criteria = {"completion_criteria": {"measure": "reward", "behavior": "A", "threshold": 99}}
    each = [{"name": x, "value": 1} | ({} if x == names[-1] else criteria) for x in names]
    return {"environment_parameters": {"size": {"curriculum": each}}}


CONFIG = {"behaviors": {"A": {}, "B": {}}} | lessons("easy", "medium", "hard")


def their_save(run, name, step):
    saved = archive(entries({"Policy": {}, "global_step": {"step": np.array([step])}}))
    for stem in (f"{name}-{step}", "checkpoint"):
        (run / name / f"{stem}.pt").write_bytes(saved)
    for model in (f"{name}/{name}-{step}.onnx", f"{name}.onnx"):
        (run / model).write_text(f"their {model}")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A has ended at step 1000 in its last lesson, just after a summary in the one before."""
    monkeypatch.setattr("kerasrl.api.show_logs", lambda: None)
    run = tmp_path / "run"
    for name, steps in {"A": (500, 1000), "B": (70,)}.items():
        (run / name).mkdir(parents=True)
        for step in steps:
            their_save(run, name, step)
    summaries = [(400, 0, 1210), (900, 1, 1250), (1100, 2, 1300)]
    points = [(step, 1, {LESSON: n, ELO: elo, REWARD: step / 100}) for step, n, elo in summaries]
    write_events(run / "A", 100, points)
    status = {"A": {"elo": 1262.5, "final_checkpoint": {"steps": 1000}}, "size": {"lesson_num": 2}}
    (run / "run_logs").mkdir()
    (run / "run_logs" / "training_status.json").write_text(json.dumps(status))
    (run / "run_logs" / "timers.json").write_text("{}")
    (run / "run_logs" / "Player-0.log").write_text("their log")
    (run / "configuration.yaml").write_text(yaml.safe_dump(CONFIG))
    return run


def resumed(run, config=CONFIG, step=None, saves=()):
    """What a resume finds. It then saves A at each of `saves`, and replaces what training would."""
    settings = resolve_seeds(load_settings(config | {"checkpoint_settings": {"resume_step": step}}))
    with folder_of(run.parent, resume=True) as folder:
        store = CheckpointStore(folder)
        saved = find_saves(settings, folder, store)
        secure_start(settings, folder)
        for name in ("configuration.yaml", "run_logs/training_status.json"):
            (run / name).write_text("ours")
        for at in saves:
            store.save({"A": state(at, keep=1)}, saved.run_state, numbered=["A"])
            for model in (folder.model("A"), folder.numbered_model("A", at)):
                model.write_text("ours")
        return saved


def progress(saved):
    lesson, theirs = saved.run_state["curriculum"]["lessons"]["size"], saved.behaviors["A"]
    return theirs.step, lesson["name"], theirs.counters["league"]["elo"], theirs.reward


def assert_nothing_lost(before, run):
    for path, content in before.items():
        places = path, run / "run_logs" / "mlagents" / "1" / path.relative_to(run)
        assert content in [x.read_bytes() for x in places if x.exists()], path


def test_it_goes_on_alike_however_often_it_starts_without_saving(run):
    for _ in range(2):
        saved = resumed(run)
        assert progress(saved) == (1000, "hard", 1262.5, 9)
        assert find_remaining(load_settings(CONFIG), saved).unfinished == {"A", "B"}


def test_a_killed_run_has_its_lesson_and_rating_from_its_curves(run):
    (run / "run_logs" / "training_status.json").unlink()
    assert progress(resumed(run)) == (1000, "medium", 1250, 9)


def test_an_earlier_checkpoint_has_the_lesson_and_rating_of_its_time(run):
    assert progress(resumed(run, step=500)) == (500, "easy", 1210, 4)
    with pytest.raises(ConfigError, match="keeps: 70, 500, 1000"):
        resumed(run, step=600)


def test_a_torn_checkpoint_gives_way_to_the_newest_whole_one(run, caplog):
    for name in ("checkpoint.pt", "A-1000.pt"):
        (run / "A" / name).write_bytes(b"PK")
    assert progress(resumed(run))[0] == 500
    assert "Falling back to A-500.pt" in caplog.text


def test_a_lesson_is_found_by_its_name_after_another_is_added(run):
    assert progress(resumed(run, CONFIG | lessons("easy", "new", "medium", "hard")))[1] == "hard"


def test_pruning_and_further_resumes_lose_no_file_and_no_absent_behavior(run, caplog):
    before = contents(run)
    resumed(run, saves=[1000, 1500])
    saved = resumed(run, saves=[2000])
    assert (saved.step("A"), saved.step("B"), saved.behaviors["B"].is_mlagents) == (1500, 70, True)
    assert_nothing_lost(before, run)
    models = {path.name for path in (run / "A").glob("*.onnx")}
    assert models == {"A-500.onnx", "A-1000.onnx", "A-2000.onnx"}
    assert not [x.message for x in caplog.records if x.levelno >= logging.WARNING]
    assert (as_mlagents_left(run / "A").parent / "A.onnx").read_text() == "their A.onnx"


def test_a_kill_at_any_moment_of_the_switch_loses_nothing(run, monkeypatch, tmp_path_factory):
    pristine, before = shutil.copytree(run, tmp_path_factory.mktemp("copy") / "run"), contents(run)
    for after in itertools.count():
        disk = failing_disk(monkeypatch, after=after, error=Crash())
        with disk as failures, contextlib.suppress(Crash):
            resumed(run, saves=[1500])
        saved = resumed(run, saves=[2000])
        assert saved.step("A") in (1000, 1500)
        assert saved.run_state["curriculum"]["lessons"]["size"]["name"] == "hard"
        assert_nothing_lost(before, run)
        if not failures:
            break
        shutil.rmtree(run)
        shutil.copytree(pristine, run)
    assert after > 10


def source(run, name, init_path=None):
    settings = load_settings({"checkpoint_settings": {"initialize_from": str(run)}})
    sources = WeightSources(settings, folder_of(run.parent, "next"), has_saves=False)
    return sources.find(name, behavior_from_dict({"init_path": init_path}), expected="AB")


def test_a_later_run_starts_from_our_weights_unless_it_names_theirs(run):
    resumed(run, saves=[1500])
    assert source(run, "A").step == 1500
    assert source(run, "B").path == run / "B" / "checkpoint.pt"
    assert source(run, "A", "checkpoint.pt").path == run / "A" / "checkpoint.pt"


def test_whoever_saved_last_has_the_newer_save_whatever_the_steps_and_times(run):
    resumed(run, saves=[1500])
    their_save(run, "A", 1200)
    os.utime(run / "A" / "checkpoint.pt", (0, 0))

    assert source(run, "A").step == 1200
    assert [resumed(run, saves=saves).step("A") for saves in ([], [1300], [])] == [1200, 1200, 1300]
    assert (run / ".abandoned/1/A/A-1500").is_dir()


class A(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (3,))
    action_space = gymnasium.spaces.Tuple(
        (gymnasium.spaces.Box(-1, 1, (2,)), gymnasium.spaces.Discrete(3))
    )

    def reset(self, *, seed=None, options=None):
        return np.zeros(3, np.float32), {}

    def step(self, action):
        return np.zeros(3, np.float32), 1.0, True, False, {}


def train(run, max_steps):
    sizes = {"hyperparameters": {"shared_critic": True, "buffer_size": 64, "batch_size": 32}}
    behavior = SHARED | sizes | {"max_steps": max_steps, "summary_freq": 100}
    config = CONFIG | {"behaviors": {"A": behavior}}
    return kerasrl.train(config, A, results_dir=run.parent, run_id="run", resume=True, seed=1)


def test_a_finished_run_says_so_and_stays_as_it_is(run, caplog):
    before, result = contents(run), train(run, 1000).behaviors["A"]
    assert (result.step, result.mean_reward, result.onnx) == (1000, 9, run / "A.onnx")
    assert "Raise max_steps" in caplog.text
    assert contents(run) == before


@pytest.mark.slow
def test_training_goes_on_in_the_same_folder_and_the_same_curves(run, without_xla):
    shutil.copy(CHECKPOINTS / "shared.pt", run / "A" / "checkpoint.pt")
    before = contents(run)
    assert train(run, 1100).behaviors["A"].step == 1100
    assert_nothing_lost(before, run)
    curves = read_curves(run / "A")
    assert [(x.step, x.value) for x in curves[REWARD]] == [(400, 4), (900, 9), (1100, 1)]
    assert curves[LESSON][-1].value == 2
    variables = open_checkpoint(run / "A" / "A-1100").read_variables()
    assert variables["optimizer/steps"] == 1 + 3 * 2  # Theirs, and three epochs of two minibatches.
    assert variables["policy/preprocessor/normalizer_0/count"] == 1100
