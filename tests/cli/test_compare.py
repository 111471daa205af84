import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from kerasrl.cli.main import main
from tests.evaluation.games import write_constant_model
from tests.export.linear_models import write_linear_model
from tests.player.launch import ROOT

BID = "gym:tests.evaluation.games:Bid"
HIGH_CARD = "pettingzoo:tests.evaluation.games:HighCard"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("kerasrl.cli.main.show_logs", lambda debug: None)
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)


def write_run(name, choices, behaviors=("Bid",), **env_settings):
    """As ML-Agents leaves one: a model for each step in `choices`, and a copy of the last."""
    run = Path("results", name)
    for behavior in behaviors:
        for step, choice in choices.items():
            write_constant_model(run / behavior / f"{behavior}-{step}.onnx", choice)
            (run / behavior / f"{behavior}-{step}.pt").touch()
        write_constant_model(run / f"{behavior}.onnx", choice)
    configuration = {"env_settings": {"env_path": BID, **env_settings}}
    (run / "configuration.yaml").write_text(yaml.safe_dump(configuration))
    return run


def compare(capsys, *arguments, env=BID, episodes=12):
    flags = ["--json", "--episodes", episodes, "--env", env]
    assert main(["compare", *map(str, [*arguments, *flags])]) == 0
    return json.loads(capsys.readouterr().out)


def column(report, key):
    return [Path(row[key]).name if key == "model" else row[key] for row in report["models"]]


def test_a_run_alone_stands_for_its_checkpoints_which_get_the_games_own_reward(capsys):
    run = write_run("a", {900: 1, 1000: 5, 2000: 3}, wrappers=["tests.evaluation.games:Doubled"])
    report = compare(capsys, run, "--num-areas", 5, "--trust", "tests.evaluation.games:Doubled")
    assert column(report, "model") == ["Bid-1000.onnx", "Bid-2000.onnx", "Bid-900.onnx"]
    assert column(report, "mean_reward") == [2 * 5, 2 * 3, 2 * 1]  # Not doubled by the wrapper.
    assert column(report, "episodes") == [12] * 3
    assert column(report, "tied_with") == [[]] * 3


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["results/a", "b"], ["b", "a"]),
        (["results/a/Bid"], ["Bid-2.onnx", "Bid-1.onnx"]),
        (["results/*/Bid/*-1.onnx"], ["Bid-1.onnx", "Bid-1.onnx"]),
        (["results/a/Bid/Bid-2.pt", "results/b/Bid.onnx"], ["Bid.onnx", "Bid-2.pt"]),
        (["a", "b", "--checkpoints"], ["Bid-4.onnx", "Bid-1.onnx", "Bid-2.onnx", "Bid-1.onnx"]),
    ],
)
def test_the_ways_to_name_models(capsys, arguments, expected):
    write_run("a", {1: 1, 2: 2})
    write_run("b", {1: 3, 4: 4})
    assert column(compare(capsys, *arguments, episodes=1), "model") == expected


def test_the_table_says_which_cannot_be_told_apart(capsys):
    for name, choice in {"old": 1, "new": 2, "twin": 2}.items():
        write_constant_model(Path(f"{name}.onnx"), choice)
    assert main(["compare", "old.onnx", "twin.onnx", "new.onnx", "--env", BID]) == 0
    assert capsys.readouterr().out.splitlines()[2:] == [
        "Rank  Model      Reward    95% interval  Episodes  Length  Cannot be told from",
        "   1  new.onnx    4.000  4.000 to 4.000       100     2.0  2",
        "   2  twin.onnx   4.000  4.000 to 4.000       100     2.0  1",
        "   3  old.onnx    2.000  2.000 to 2.000       100     2.0",
        "",
        "new.onnx leads, but cannot be told from rank 2. More --episodes may part them.",
    ]


def test_ctrl_c_gives_the_results_so_far(capsys):
    # One episode to meet the teams, 4 for each model, and then 3 of the first one's other 16.
    report = compare(
        capsys, write_run("a", {1: 1, 2: 2}, env_kwargs={"interrupt_at": 12}), episodes=20
    )
    assert not report["complete"]
    assert (column(report, "mean_reward"), column(report, "episodes")) == ([4, 2], [4, 4])


def test_a_model_that_never_ends_an_episode_holds_nobody_up(capsys, caplog):
    report = compare(capsys, write_run("a", {1: 1, 2: 9}), "--max-episode-steps", 7, episodes=3)
    assert column(report, "mean_reward") == [7 * 9, 2]
    assert "3 episodes had not ended after 7 steps" in caplog.text


def test_a_checkpoint_of_another_shape_is_left_out(capsys, caplog):
    run = write_run("a", {2: 1, 3: 2})
    write_linear_model(run / "Bid" / "Bid-1.onnx", np.zeros((4, 2)))
    report = compare(capsys, run, episodes=2)
    assert column(report, "model") == ["Bid-3.onnx", "Bid-2.onnx"]
    assert [Path(path).name for path in report["unplayed"]] == ["Bid-1.onnx"]
    assert "Bid-1.onnx: The model does not fit" in caplog.text.partition("Left out")[2]


def two_sided(name, choices, left="Card", right="Card"):
    agents = {"left": {"behavior": left}, "right": {"behavior": right, "team": 1}}
    return write_run(name, choices, {left, right}, env_path=HIGH_CARD, agents=agents)


def test_two_teams_make_a_round_robin_in_which_the_side_gives_no_lead(capsys):
    run = two_sided("a", {1: 1, 2: 5, 3: 8})
    write_linear_model(run / "Card" / "Card-4.onnx", np.zeros((1, 10)), bias=99 * np.eye(10)[8])
    report = compare(
        capsys, run, "--opponents", "out", "--num-areas", 4, env=HIGH_CARD, episodes=60
    )
    assert sorted(column(report, "model")[:2]) == ["Card-3.onnx", "Card-4.onnx"]
    # The two that bid 8 win on the left and lose on the right, and beat both others.
    assert column(report, "points") == pytest.approx([5 / 6, 5 / 6, 1 / 3, 0])
    assert column(report, "games") == [60] * 4
    assert column(report, "rating")[0] == pytest.approx(column(report, "rating")[1])
    assert column(report, "tied_with")[0] == [2]
    for level, step in ("easy", 1), ("medium", 2):
        written = Path("out", f"Card-{level}.onnx").read_bytes()
        assert written == (run / "Card" / f"Card-{step}.onnx").read_bytes()
    assert report["opponents"]["hard"]["rank"] == 1


def test_one_behavior_of_two_plays_against_the_runs_final_model_of_the_other(capsys, caplog):
    run = two_sided("a", {1: 6, 2: 2, 3: 4}, left="Striker", right="Goalie")
    assert main(["compare", str(run), "--env", HIGH_CARD]) == 2
    assert "has the behaviors Goalie, Striker" in caplog.text
    for arguments in [run, "--behavior", "Goalie"], [run / "Goalie"]:
        report = compare(capsys, *arguments, env=HIGH_CARD, episodes=2)
        assert column(report, "model")[0] == "Goalie-1.onnx"
        assert column(report, "mean_reward") == [1, -1, -1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["good.onnx"], "only one model to compare"),
        (["good.onnx", "gone.onnx"], "no model at gone.onnx"),
        (["good.onnx", "other.onnx"], "other.onnx: The model does not fit"),
        (["good.onnx", "fine.onnx", "--by", "rating"], "needs two teams"),
        (["good.onnx", "fine.onnx", "--behavior", "Bird"], "--behavior Bird is not in the game"),
        (["good.onnx", "fine.onnx", "--opponents", "out"], "needs 3 models or more"),
        (["*.onnx", "--opponents", "good.onnx"], "cannot write in"),
    ],
)
def test_what_is_refused(caplog, arguments, message):
    write_constant_model(Path("good.onnx"), 1)
    write_constant_model(Path("fine.onnx"), 2)
    write_linear_model(Path("other.onnx"), np.zeros((4, 2)))
    assert main(["compare", *arguments, "--env", BID]) != 0
    assert message in caplog.text
