import json
import sys

import psutil
import pytest

from kerasrl.settings import load_settings
from scripts.benchmarking import processes
from scripts.benchmarking.progress import (
    Event,
    Goal,
    describe,
    read_events,
    steady_rate,
    waiting_share,
)
from scripts.benchmarking.results import Job, Results
from scripts.benchmarking.speed import format_report, round_of
from scripts.benchmarking.workloads import CENSUS, GYM, PLAYER
from tests.player.launch import CONFIGS
from tests.player.summary import summarise

# The second half is 200 decisions in 4 s. The means of two scores are 0.5, 0.9 and 0.6.
EVENTS = [
    Event(105, 0),
    Event(115, 100, 0.2),
    Event(116, 200, 0.8),
    Event(117, 300, 1.0),
    Event(120, 400, 0.2),
]


def test_times_count_from_launch_and_the_rate_from_half_way():
    assert describe(EVENTS, launched=100, goal=Goal(0.8, 2)) == {
        "steps": 400,
        "rate": 50,
        "goal_seconds": 17,
        "goal_steps": 300,
        "curve": [[16, 0.5], [17, 0.9], [20, 0.6]],
    }


@pytest.mark.parametrize("goal", [Goal(0.95, 2), Goal(0.1, 5), None])
def test_a_goal_needs_a_whole_window_above_it(goal):
    assert "goal_steps" not in describe(EVENTS, launched=100, goal=goal)


def test_a_log_is_read_as_the_players_own_summary_reads_it(tmp_path):
    rows = [{k: v for k, v in event._asdict().items() if v is not None} for event in EVENTS]
    log = tmp_path / "progress.jsonl"
    log.write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"time": 12')
    assert read_events(log) == EVENTS
    assert summarise(log)["steady_per_second"] == steady_rate(EVENTS)


def test_a_restarted_or_silent_player_gives_no_figures(tmp_path):
    log = tmp_path / "progress.jsonl"
    log.write_text('{"time": 1, "decisions": 0, "event": "connected"}\n' * 2)
    with pytest.raises(ValueError, match="restarted"):
        read_events(log)
    with pytest.raises(ValueError, match="nothing"):
        describe([], launched=0, goal=None)
    assert steady_rate([Event(1, 0)]) is None


def test_sides_take_turns_to_go_first():
    assert [job.side for job in round_of(1, ["Grid"])] == ["kerasrl", "mlagents", "ceiling"]
    assert [job.side for job in round_of(2, ["Grid"])] == ["mlagents", "kerasrl", "ceiling"]
    assert round_of(3, ["sbx", "Grid", "Pendulum"]) == [Job("Pendulum", "sbx", 3)]


@pytest.mark.parametrize("name", PLAYER)
def test_the_players_configurations_are_unchanged(name):
    ours, original = (
        load_settings(PLAYER[name].settings(1)),
        load_settings(CONFIGS / f"{name}.yaml"),
    )
    assert ours.behaviors == original.behaviors


def test_we_take_as_many_gradient_steps_as_the_gymnasium_peers():
    cartpole, cheetah, pendulum = (
        load_settings(task.settings(1)).behaviors[task.env_id].hyperparameters
        for task in GYM.values()
    )
    assert (cartpole.buffer_size, cartpole.batch_size, cartpole.num_epoch) == (8 * 32, 256, 20)
    assert (cheetah.buffer_size, cheetah.batch_size, cheetah.num_epoch) == (2048, 64, 10)
    assert (pendulum.steps_per_update, pendulum.batch_size) == (1, 256)


def test_children_inherit_no_tuning():
    inherited = {"PATH": "bin", "PYTHONDONTWRITEBYTECODE": "1", "OPENBLAS_CORETYPE": "Haswell"}
    assert processes.clean_environment(inherited).keys() & inherited.keys() == {"PATH"}


@pytest.mark.slow
def test_a_run_that_fails_or_hangs_is_an_error_and_ends(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(processes.RunError, match="exit status 3"):
        processes.measure([sys.executable, "-c", "raise SystemExit(3)"], tmp_path / "a", timeout=60)
    with pytest.raises(processes.RunError, match="no end after"):
        processes.measure([sys.executable, "-c", "while 1: pass"], tmp_path / "b", timeout=0.1)
    assert set(psutil.Process().children()) <= before


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path / "results.jsonl")


def add(results, workload, side, seed=1, **figures):
    facts = {"hardware": "Abacus", "versions": {"kerasrl": "9.9"}, **figures}
    results.add(Job(workload, side, seed), facts)


def test_a_later_call_skips_what_is_done_and_retries_what_failed(results, tmp_path):
    add(results, "Grid", "kerasrl", error="exit status 1")
    add(results, "Grid", "mlagents", rate=100)
    with (tmp_path / "results.jsonl").open("a") as file:
        file.write('{"format": 1, "workl')
    later = Results(tmp_path / "results.jsonl")
    assert [later.has(job) for job in round_of(1, ["Grid"])] == [False, True, False]

    add(later, "Grid", "kerasrl", rate=300)
    last = Results(tmp_path / "results.jsonl")
    assert last.values("Grid", "kerasrl", "rate") == [300]
    last.drop(round_of(1, ["kerasrl"]))
    assert [row["side"] for row in Results(tmp_path / "results.jsonl").finished()] == ["mlagents"]


def test_the_time_that_a_game_stands_still_is_of_the_second_half_of_its_decisions():
    events = [Event(0, 0, waited=0), Event(10, 500, waited=9), Event(14, 1000, waited=10)]
    assert waiting_share(events) == 1 / 4


def test_the_report_has_medians_with_ranges_and_a_mean_only_of_the_whole_census(results):
    for seed, rate in enumerate([100, 300, 9000]):
        add(results, "Balance", "kerasrl", seed, rate=rate)
    add(results, "Balance", "mlagents", rate=100)
    for name in CENSUS:
        assert "geometric" not in format_report(results)
        add(results, name, "kerasrl", rate=2**8 if name == "Soccer" else 2)
        add(results, name, "mlagents", rate=1)

    report = format_report(results)

    assert "against mlagents, as a geometric mean: 4.00×" in report  # 2¹⁴ is 4⁷.
    ours, theirs = (line for line in report.splitlines() if line.startswith("| Balance"))
    assert "300 (100 to 9,000)" in ours
    assert "3.00×" in theirs
