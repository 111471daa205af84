"""`benchmark.py learn`: its tasks, how a run is read and kept, and the games that it plays."""

import argparse
import json
import sys
from pathlib import Path

import pytest

from scripts.benchmarking import learn
from scripts.benchmarking.learn_report import Row, format_table
from scripts.benchmarking.processes import ROOT
from scripts.benchmarking.progress import Event, Goal, learning_curve, reach
from scripts.benchmarking.tasks import Task, load_tasks
from tests.player import player

# A checkout whose model scores ten times its seed, and whose seed 3 fails.
FAKE_KERASRL = """
import json, pathlib, sys
if sys.argv[1] == "evaluate":
    print("A warning {")
    print(json.dumps({"mean_reward": float(pathlib.Path(sys.argv[2]).read_text())}, indent=1))
    sys.exit()
seed = int(sys.argv[sys.argv.index("--seed") + 1])
assert seed != 3
run = pathlib.Path("results/run")
(run / "run_logs").mkdir(parents=True)
(run / "A.onnx").write_text(str(10 * seed))
status = {"gap": {}, "A": {"final_checkpoint": {"steps": 100, "file_path": f"{run}/A.onnx"}}}
(run / "run_logs/training_status.json").write_text(json.dumps(status))
summary = {"time": 1, "step": 100, "returns": [12, 18]}
pathlib.Path("summaries.jsonl").write_text(json.dumps(summary))
print(sys.argv)
"""


def episodes(*scores, first=10):
    return [Event(0, first + 10 * k, score) for k, score in enumerate(scores)]


def test_a_goal_takes_a_whole_window():
    events = [Event(0, 0), *episodes(9, 0, 0, 6, 6, 6)]
    assert reach(events, Goal(4, 3)).decisions == 50
    assert reach(events, Goal(7, 3)) is None


def test_earlier_lessons_do_not_count():
    first = [Event(0, 0, parameter=4), *episodes(1, 1, 1)]
    last = [Event(0, 30, parameter=16), *episodes(1, 0, 1, 1, first=40)]
    assert reach([*first, *last], Goal(1, 2, last_lesson=16)).decisions == 70
    assert reach(first, Goal(1, 2, last_lesson=16)) is None


def test_an_episode_belongs_to_the_twentieth_in_which_it_ended():
    events = [*episodes(1, 2, 5), *episodes(7, first=400)]
    assert learning_curve(events) == [(20, 1.5), (40, 5), (400, 7)]


def row(name, label, scores=(0,), goal_steps=(None,)):
    task = Task(name=name, group="", steps=1, target=10, random=2)
    runs = [
        {"score": score, "goal_steps": steps, "cpu_ms": 1}
        for score in scores
        for steps in goal_steps
    ]
    return Row(task, label, dict(enumerate(runs)))


# Three quarters of the way from 2 to 10 is 8.
@pytest.mark.parametrize(
    ("scores", "verdict"),
    [((8, 10, 11), "yes"), ((7.9, 10, 11), "not every seed"), ((9, 9.9, 50), "no")],
)
def test_a_target_takes_the_median_and_no_seed_far_below(scores, verdict):
    assert row("A", "main", scores).verdict == verdict


def test_the_mean_of_steps_is_over_the_tasks_that_every_variant_solves():
    rows = [
        *(row("A", "old", goal_steps=[100]), row("A", "new", goal_steps=[10, 40, None])),
        *(row("B", "old", goal_steps=[400]), row("B", "new", goal_steps=[10])),
        *(row("C", "old", goal_steps=[1, None, None]), row("C", "new", goal_steps=[5])),
    ]
    assert format_table(rows).endswith("over A, B:\nold 200; new 20")


def test_every_task_names_files_that_exist():
    configs = [task.config for task in load_tasks().values() if task.config]
    assert configs
    assert [name for name in configs if not (ROOT / name).exists()] == []


@pytest.mark.slow
def test_finished_runs_are_kept_and_a_label_holds_its_variant(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("old/kerasrl").mkdir(parents=True)
    Path("old/kerasrl/__init__.py").touch()
    Path("old/kerasrl/__main__.py").write_text(FAKE_KERASRL)
    rows = {"group": {"A": {"env": "gym:A", "steps": 100, "target": 15, "window": 2}}}
    Path("tasks.yaml").write_text(json.dumps(rows))

    def run(flags):
        common = "group --tasks tasks.yaml --folder out --checkout old --jobs 2"
        status = learn.main(argparse.ArgumentParser(), f"{common} {flags}".split())
        return status, " ".join(capsys.readouterr().out.split())

    assert run("--set a=1 --seeds 1")[0] == 0
    assert "'--set=a=1'" in Path("out/main/A-100/1/train.log").read_text()
    Path("old/kerasrl/__main__.py").write_text("raise SystemExit(1)")

    status, output = run("--set a=1 --seeds 1 2 3")

    assert (status, "seed 1" in output) == (1, False)
    assert "goes on with its earlier copy" in output
    assert "A, seed 3 gave no result" in output
    assert "| A | 100 | main | 1 2 | 10, 20 | 15 | 15 | yes | 0.1, 0.1 |" in output
    assert Path("out/main/curves.png").exists()
    with pytest.raises(SystemExit, match="another --label"):
        run("--set a=2")


@pytest.fixture
def expert_score(monkeypatch, capsys):
    def play(game):
        monkeypatch.setattr(sys, "argv", ["player", "--game", game, "--areas=1", "--episodes=8"])
        player.main()
        return float(capsys.readouterr().out)

    return play


def test_the_games_are_those_that_the_goals_were_set_on(expert_score):
    scores = {
        "Seek": 1.0,
        "Kart": 74.25,
        "Push": 4.808,
        "Forage": 14.875,
        "Flap": 13.25,
        "Fetch": 1.0,
    }
    assert {game: expert_score(game) for game in scores} == pytest.approx(scores)


@pytest.mark.parametrize("game", ["Escape", "Drone"])
def test_the_goal_of_a_held_out_game_is_below_its_expert(game, expert_score):
    assert 0.7 < load_tasks()[game].target / expert_score(game) < 0.8
