import math

import pytest

from scripts.benchmarking.plan import Job, round_of
from scripts.benchmarking.progress import Event, waiting_share
from scripts.benchmarking.report import with_measured_rows
from scripts.benchmarking.results import Results
from scripts.benchmarking.tables import sections, spread
from scripts.benchmarking.targets import check_targets, steps_ratio
from scripts.benchmarking.workloads import CENSUS
from tests.player.launch import ROOT


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path / "results.jsonl")


def add(results, workload, side, seed=1, **figures):
    facts = {"hardware": "Abacus", "versions": {"kerasrl": "9.9"}, **figures}
    results.add(Job(workload, side, seed), facts)


def check(results, words):
    return next(x for x in check_targets(results) if words in x.subject)


def test_a_later_call_skips_what_is_done_and_retries_what_failed(results, tmp_path):
    add(results, "Grid", "kerasrl", error="exit status 1")
    add(results, "Grid", "mlagents", rate=100)
    with (tmp_path / "results.jsonl").open("a") as file:
        file.write('{"format": 1, "workl')
    later = Results(tmp_path / "results.jsonl")
    assert [later.has(job) for job in round_of(1, ["Grid"])] == [False, True, False]
    assert "Grid, kerasrl, seed 1" in sections(later)["Hardware and versions"]

    add(later, "Grid", "kerasrl", rate=300)
    last = Results(tmp_path / "results.jsonl")
    assert (last.values("Grid", "kerasrl", "rate"), last.failed()) == ([300], [])
    last.drop(round_of(1, ["kerasrl"]))
    assert [row["side"] for row in Results(tmp_path / "results.jsonl").finished()] == ["mlagents"]


def test_a_ratio_is_of_medians_and_the_ceiling_can_meet_the_target(results):
    for seed, rate in enumerate([100, 300, 9000]):
        add(results, "Balance", "kerasrl", seed, rate=rate)
    add(results, "Balance", "mlagents", rate=100)
    ppo = check(results, "Balance, PPO")
    assert (ppo.value, ppo.is_met, ppo.runs) == (3, False, 1)
    add(results, "Balance", "ceiling", rate=400)
    assert check(results, "Balance, PPO").is_met


def test_a_mean_over_workloads_needs_them_all(results):
    for name, rate in {"Recall": 64, "Grid": 1, "Pick": 4, "Rescue": 4, "Duel": 4}.items():
        add(results, name, "kerasrl", rate=rate)
        add(results, name, "mlagents", rate=1)
    assert math.isnan(check(results, "Trek-gail").value)
    assert math.isnan(check(results, "lowest").value)
    add(results, "Trek-gail", "kerasrl", rate=1)
    add(results, "Trek-gail", "mlagents", rate=1)
    assert check(results, "Trek-gail").value == pytest.approx(4)  # 64 × 4³ is 4⁶.
    assert not check(results, "lowest").is_met


def test_gymnasium_is_held_against_the_faster_peer(results):
    for side, rate in {"kerasrl": 300, "sb3": 100, "sbx": 200}.items():
        add(results, "CartPole", side, rate=rate)
    assert check(results, "CartPole, PPO: rate against the faster peer (SBX)").value == 1.5


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [(200, 400, 0.5), (200, None, 0.2), (None, 400, math.inf), (None, None, None)],
)
def test_missing_the_goal_never_counts_in_our_favor(results, ours, theirs, expected):
    for side, steps in (("kerasrl", ours), ("mlagents", theirs)):
        add(results, "Grid", side, steps=1000, **({"goal_steps": steps} if steps else {}))
    assert steps_ratio(results, "Grid") == expected


@pytest.mark.parametrize(
    ("values", "text"),
    [([], "–"), ([0.9712], "0.971"), ([12000.4, 99.96, 1500], "1,500 (100 to 12,000)")],
)
def test_a_figure_is_a_median_with_its_range(values, text):
    assert spread(values) == text


def test_only_the_rows_that_were_measured_on_every_side_are_renewed(results):
    page = "| A | old | 0.1 | `--only Grid` |\n| B | old | 0.1 | `--only Pick` |\n"
    for seed, rate in enumerate([2000, 4000]):
        add(results, "Grid", "kerasrl", seed, rate=rate, megabytes=900)
    add(results, "Grid", "mlagents", rate=1200)
    add(results, "Grid", "ceiling", rate=6000)
    add(results, "Pick", "kerasrl", rate=5)
    figure = "3,000 steps/s, 2.5× ML-Agents, 0.5× the ceiling; 900 MB"
    assert with_measured_rows(page, results).splitlines() == [
        f"| A | {figure} | 9.9, 2 runs, Abacus | `--only Grid` |",
        "| B | old | 0.1 | `--only Pick` |",
    ]
    assert "| 9.9, 2 runs |" in with_measured_rows(f"{page}On an Abacus.", results)


def test_the_report_and_the_page_take_no_results_or_all(results):
    page = (ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
    assert "| yes |" not in sections(results)["Targets"]
    assert "nan" not in "".join(sections(results).values())
    assert with_measured_rows(page, results) == page
    for job in round_of(1):
        add(results, *job, rate=5, seconds=4, megabytes=3, first_seconds=2, steps=9, goal_steps=1)
    assert "not measured" not in "".join(sections(results).values())
    assert (
        with_measured_rows(page, results).count("| 9.9, Abacus |") == page.count("| `--only ") > 0
    )


def test_the_census_can_be_run_on_one_side_and_its_mean_needs_every_project(results):
    assert [job.workload for job in round_of(1, ["census", "mlagents"])] == list(CENSUS)
    page = "| All | old | 0.1 | `--only census` |"
    for name in CENSUS:
        assert with_measured_rows(page, results) == page
        add(results, name, "kerasrl", rate=2**8 if name == "Soccer" else 2, waiting=0.25)
        add(results, name, "mlagents", rate=1, waiting=0.5)
    add(results, "Soccer", "ceiling", rate=400)
    add(results, "Maze", "ceiling", rate=3)

    assert "| 2× to 256× ML-Agents, and 4× as a" in with_measured_rows(page, results)  # 2¹⁴ is 4⁷.
    assert [check(results, f"{name}: share").is_met for name in ("Soccer", "Maze")] == [True, False]
    row = "| Maze | 1, 1, 1 | 2 | 1 | 3 | 2.00× | 67 % | 25 %, 50 %, – |"
    assert row in sections(results)["Real projects"]


def test_the_time_that_a_game_stands_still_is_of_the_second_half_of_its_decisions():
    events = [Event(0, 0, waited=0), Event(10, 500, waited=9), Event(14, 1000, waited=10)]
    assert waiting_share(events) == 1 / 4
