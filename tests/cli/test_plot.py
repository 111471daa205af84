import csv
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kerasrl.cli.main import main
from tests.run.event_files import REWARD, write_events


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_run("fast-1", [(10, 1, 0), (30, 3, 4)], seed=1)
    make_run("fast-2", [(10, 2, 2), (20, 4, 6), (30, 6, 10), (40, 8, 50)], seed=2)
    make_run("lr=1", [(10, 1, 5)], rate=1)


def make_run(name, points, *, seed=0, rate=0.1, behavior="A", tag=REWARD, env="gym:Walk"):
    write_events(Path("results", name, behavior), 100, points, tag=tag)
    Path("results", name, "configuration.yaml").write_text(
        f"behaviors: {{A: {{learning_rate: {rate}}}}}\n"
        f"env_settings: {{seed: {seed}, env_path: {env}}}\n"
        f"checkpoint_settings: {{run_id: '{name}'}}"
    )


def plot(*arguments, columns=("label", "runs")):
    assert main(["plot", "--out", "plot.csv", *arguments]) == 0
    with open("plot.csv", encoding="utf-8-sig", newline="") as file:
        return [tuple(row[name] for name in columns) for row in csv.DictReader(file)]


def test_seeds_are_pooled_over_the_steps_that_all_have():
    # At step 20, the first run is halfway from 0 to 4. Two values d apart have a std of d / √2.
    assert plot("results", columns=("label", "runs", "step", "mean", "std", "min", "max")) == [
        ("fast-*", "2", "10", "1", "1.414214", "0", "2"),
        ("fast-*", "2", "20", "4", "2.828427", "2", "6"),
        ("fast-*", "2", "30", "7", "4.242641", "4", "10"),
        ("lr=1", "1", "10", "5", "", "5", "5"),
    ]


def test_against_time():
    # The first run has 2 after 2 s and 4 after 3 s. The second has 2, and is halfway to 6.
    rows = plot("fast-*", "--x", "time", columns=("seconds", "mean"))
    assert rows == [("2.0", "2"), ("3.0", "4")]


@pytest.mark.parametrize(
    ("arguments", "groups"),
    [
        ("results/fast-* --separate", {("fast-1", "1"), ("fast-2", "1")}),
        ("fast-1 results/fast-1 results/fast-1/A", {("fast-1", "1")}),
        ("mix=fast-1 mix=lr=1 fast-2", {("mix", "2"), ("fast-2", "1")}),
        ("lr=0.1=fast-* lr=1", {("lr=0.1", "2"), ("lr=1", "1")}),
    ],
)
def test_which_runs_go_together(arguments, groups):
    assert set(plot(*arguments.split())) == groups


@pytest.mark.parametrize(
    ("env", "seed", "labels"),
    [("gym:Walk", 2, {"try-*"}), ("gym:Walk", 1, None), ("null", 2, None), ("Game.exe", 2, None)],
)
def test_only_known_seeds_of_one_experiment_are_pooled(env, seed, labels, capsys):
    make_run("try-a", [(10, 1, 1)], seed=1, env=env)
    make_run("try-b", [(10, 1, 5)], seed=seed, env=env)
    assert {label for label, _ in plot("try-*")} == (labels or {"try-a", "try-b"})
    assert ("--separate" in capsys.readouterr().out) == bool(labels)


def test_a_configuration_beyond_the_limits_is_not_read():
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12))
    Path("results/fast-1/configuration.yaml").write_text("\n".join(["a0: &a0 [x]", *lines]))
    assert set(plot("fast-*")) == {("fast-1", "1"), ("fast-2", "1")}


def test_runs_of_one_name_in_two_folders_stay_apart():
    shutil.copytree("results/lr=1", "other/fast-1")
    assert len(set(plot("results/fast-1", "other/fast-1"))) == 2


def test_each_behavior_has_its_own_line():
    make_run("lr=1", [(10, 1, 9)], behavior="B")
    assert plot("lr=1", columns=("behavior", "mean")) == [("A", "5"), ("B", "9")]
    assert plot("lr=1", "--behavior", "B", "--tag", "cumulative reward", columns=["mean"]) == [
        ("9",)
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fast-1", "--tag", "Loss"], f"Choose from:\n  {REWARD}"),
        (["fast-1", "--behavior", "B"], "Choose from:\n  A"),
        (["slow"], "no curves in slow"),
        (["fast-1", "--out", "x.bmp"], ".png, .svg"),
        (["fast-1", "--out", "results/lr=1/configuration.yaml/x.csv"], "Could not write"),
        (["x=fast-2", "x=lr=1", "--x", "time"], "no stretch"),
    ],
)
def test_a_mistake_is_explained(arguments, message, capsys):
    assert main(["plot", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_names_stay_text():
    tag = r"@cost in $\oops{$"
    make_run("_é$^$", [(10, 1, -1), (20, 2, -2)], behavior="=1+1", tag=tag)
    assert main(["plot", "_é$^$", "--tag", tag, "--out", "plot.svg"]) == 0
    assert "_é$^$" in Path("plot.svg").read_text(encoding="utf-8")
    row = Path("plot.csv").read_text(encoding="utf-8-sig").splitlines()[1]
    assert row == f"'{tag},_é$^$,'=1+1,1,10,-1,,-1,-1"


@pytest.mark.slow
def test_the_table_needs_neither_matplotlib_nor_tensorflow():
    program = (
        "import sys; sys.modules['matplotlib'] = None; from kerasrl.cli.main import main; "
        "print(main(['plot', 'fast-1']), 'tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split()[-2:] == ["2", "False"]
    assert "pip install matplotlib" in done.stderr
    assert Path("plot.csv").exists()
