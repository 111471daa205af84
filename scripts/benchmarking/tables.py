"""The report's tables, as Markdown."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from .plan import CEILING, OURS, TENSORFLOW, TRAINERS, trainers_of
from .results import Results
from .targets import census_mean, census_ratios, check_targets
from .workloads import CENSUS, GYM, PLAYER, Workload

NOTHING = "–"


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if not math.isfinite(value):
        return NOTHING
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    """The median and, where the values differ, their range."""
    if not values:
        return NOTHING
    low, high = number(min(values)), number(max(values))
    return number(median(values)) + (f" ({low} to {high})" if low != high else "")


def sections(results: Results) -> dict[str, str]:
    """The report's tables, by heading."""
    return {
        "Targets": _targets(results),
        "Hardware and versions": _hardware(results),
        "Real projects": _census(results),
        "Speed in Unity": _speed(results, PLAYER),
        "Learning in Unity": _learning(results, PLAYER, "model_score", "Exported model's score"),
        "Settings in Gymnasium": _gym_settings(),
        "Speed in Gymnasium": _speed(results, GYM),
        "Learning in Gymnasium": _learning(results, GYM, "final_score", "Last mean score"),
        "Starting": _start(results),
        "More players, agents and buffer": _scaling(results),
        "Where the learner becomes the limit": _intake(results),
    }


def headline(results: Results, name: str) -> str | None:
    """A workload's rate, ratios and memory. None unless all of its trainers were measured."""
    if not all(results.values(name, side, "rate") for side in trainers_of(name)):
        return None
    rate = results.median(name, OURS, "rate")
    ratios = [
        f", {number(rate / theirs)}× {label}"
        for side, label in (TRAINERS | {CEILING: "the ceiling"}).items()
        if side != OURS and (theirs := results.median(name, side, "rate")) > 0
    ]
    megabytes = results.median(name, OURS, "megabytes")
    memory = "" if math.isnan(megabytes) else f"; {number(megabytes)} MB"
    waiting = results.median(name, OURS, "waiting")
    still = "" if math.isnan(waiting) else f"; still for {_percent(waiting)} of the time"
    return f"{number(rate)} steps/s{''.join(ratios)}{still}{memory}"


def census_headline(results: Results) -> str | None:
    """The range and the mean over all projects. None unless both trainers ran them all."""
    mean, ratios = census_mean(results, "mlagents"), census_ratios(results, "mlagents").values()
    if math.isnan(mean):
        return None
    span = f"{number(min(ratios))}× to {number(max(ratios))}×"
    return f"{span} ML-Agents, and {number(mean)}× as a geometric mean"


def _percent(share: float) -> str:
    return NOTHING if math.isnan(share) else f"{100 * share:.0f} %"


def _times(ratio: float) -> str:
    return NOTHING if math.isnan(ratio) else f"{ratio:.2f}×"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _cells(results: Results, name: str, side: str, *figures: str) -> list[str]:
    """The number of runs, then each figure."""
    spreads = [spread(results.values(name, side, figure)) for figure in figures]
    return [str(len(results.runs(name, side))), *spreads]


def _targets(results: Results) -> str:
    rows = []
    for check in check_targets(results):
        measured, verdict = check.measured, "yes" if check.is_met else "**no**"
        if math.isnan(check.value):
            measured, verdict = "not measured", NOTHING
        rows.append([check.subject, measured, check.target, verdict, check.runs])
    return _table(["What", "Measured", "Target", "Met", "Runs"], rows)


def _hardware(results: Results) -> str:
    facts = [("Machine", row["hardware"]) for row in results.finished()]
    for row in results.finished():
        if row["side"] in TRAINERS:
            versions = ", ".join(f"{name} {version}" for name, version in row["versions"].items())
            facts.append((TRAINERS[row["side"]], versions))
    if failed := results.failed():
        names = "; ".join(f"{job.workload}, {job.side}, seed {job.seed}" for job in failed)
        facts.append(("Failed runs, left out", names))
    return _table(["Part", "Description"], dict.fromkeys(facts))


def _census(results: Results) -> str:
    sides = (OURS, "mlagents", CEILING)
    speedups, shares = census_ratios(results, "mlagents"), census_ratios(results, CEILING)
    rows = [
        [
            name,
            ", ".join(str(len(results.runs(name, side))) for side in sides),
            *(spread(results.values(name, side, "rate")) for side in sides),
            _times(speedups[name]),
            _percent(shares[name]),
            ", ".join(_percent(results.median(name, side, "waiting")) for side in sides),
        ]
        for name in CENSUS
    ]
    means = _times(census_mean(results, "mlagents")), _percent(census_mean(results, CEILING))
    rows.append(["Geometric mean", "", "", "", "", *means, ""])
    header = ["Project", "Runs of each side", "kerasrl, steps/s", "ML-Agents", "The ceiling"]
    header += ["Against ML-Agents", "Share of the ceiling", "Time the game stands still, by side"]
    return _table(header, rows)


def _speed(results: Results, workloads: Mapping[str, Workload]) -> str:
    rows = []
    for name in workloads:
        ours = results.median(name, OURS, "rate")
        for side in [*trainers_of(name), CEILING]:
            runs, rate, *costs = _cells(results, name, side, "rate", "seconds", "megabytes")
            ratio = ours / (results.median(name, side, "rate") or math.nan)
            against = "" if side == OURS or math.isnan(ratio) else f"{ratio:.2f}×"
            if side == CEILING:
                costs = ["", ""]
            label = [name if side == OURS else "", TRAINERS.get(side, "The ceiling")]
            rows.append([*label, runs, rate, against, *costs])
    header = ["Workload", "Side", "Runs", "Steps per second", "kerasrl's rate against it"]
    return _table([*header, "Launch to exit, s", "Peak memory, MB"], rows)


def _learning(results: Results, workloads: Mapping[str, Workload], score: str, title: str) -> str:
    rows = []
    for name, workload in workloads.items():
        goal = workload.goal
        aim = f"{goal.score:g} over {goal.window}" if goal else "none"
        for side in trainers_of(name):
            runs, *figures = _cells(results, name, side, "goal_seconds", "goal_steps", score)
            reached = f"{len(results.values(name, side, 'goal_steps')) if goal else NOTHING}"
            label = [name, aim] if side == OURS else ["", ""]
            rows.append([*label, TRAINERS[side], runs, reached, *figures])
    header = ["Workload", "Goal", "Side", "Runs", "Reached it", "Launch to the goal, s"]
    return _table([*header, "Steps to the goal", title], rows)


def _gym_settings() -> str:
    rows = []
    for task in GYM.values():
        options = [f"`{name}` {value}" for name, value in task.options.items()]
        options += ["the learning rate falls linearly"] * task.linear_rate
        options += ["observations and rewards normalized"] * task.normalize
        sizes = [f"{task.steps:,}", task.copies, f"2 × {task.hidden_units}"]
        rows.append([task.env_id, task.algorithm.upper(), *sizes, ", ".join(options)])
    return _table(["Environment", "Algorithm", "Steps", "Copies", "Network", "Settings"], rows)


def _start(results: Results) -> str:
    rows = [["`import tensorflow`", *_cells(results, "CartPole", TENSORFLOW, "seconds")]]
    for side in trainers_of("CartPole"):
        figures = _cells(results, "CartPole", side, "first_seconds")
        rows.append([f"{TRAINERS[side]}'s first action on CartPole", *figures])
    return _table(["From launch to", "Runs", "Seconds"], rows)


def _scaling(results: Results) -> str:
    labels = {
        "Balance": "As configured: 12 agents, a buffer of 12,000, one worker",
        "agents-x10": "120 agents",
        "buffer-x10": "A buffer of 120,000",
        "workers-x10": "10 workers",
        "one-player": "One player that waits",
        "four-players": "Four players that wait",
    }
    rows = [
        [label, *_cells(results, name, OURS, "steps", "rate", "seconds", "megabytes")]
        for name, label in labels.items()
    ]
    header = ["Balance with PPO", "Runs", "Steps", "Steps per second", "Launch to exit, s"]
    return _table([*header, "Peak memory, MB"], rows)


def _intake(results: Results) -> str:
    players = [results.median("one-player", OURS, "rate")]
    players.append(results.median("Balance", CEILING, "rate"))
    rows = []
    for name, label in (("intake-ppo", "PPO"), ("intake-sac", "SAC")):
        intake = results.median(name, OURS, "rate")
        workers = [number(round(intake / (rate or math.nan), 1)) for rate in players]
        rows.append([label, *_cells(results, name, OURS, "rate"), *workers])
    header = ["Learner, on Balance", "Runs", "Transitions per second"]
    return _table([*header, "In players that wait", "In players at the ceiling"], rows)
