"""Turns the progress that games log into a rate, a time to the goal and a learning curve."""

import json
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

LOG = "progress.jsonl"

_CURVE_POINTS = 50
_STEP_POINTS = 20


class Goal(NamedTuple):
    """A score that the mean of `window` episodes in a row must reach."""

    score: float
    window: int
    last_lesson: float | None = None  # Episodes count once the game's parameter has this value.


class Event(NamedTuple):
    time: float
    decisions: int
    score: float | None = None
    waited: float | None = None  # seconds so far in which the game stood still for an answer
    parameter: float | None = None  # a new value of the game's parameter


def read_events(path: Path) -> list[Event]:
    """Reads one game's log, which has the format of the player's --score."""
    with path.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file if line.endswith("\n")]
    if sum(row.get("event") == "connected" for row in rows) > 1:
        raise ValueError("the player was restarted")
    return [
        Event(row["time"], row["decisions"], row.get("score"), row.get("waited"), row.get("value"))
        for row in rows
    ]


def read_summaries(path: Path) -> list[Event]:
    """Reads a `SummaryLog`. An episode stands at the step of the summary that reported it."""
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [Event(row["time"], row["step"], x) for row in rows for x in row["returns"] or [None]]


def steady_rate(events: Sequence[Event]) -> float | None:
    """Decisions per second over the second half of the decisions."""
    half, last = _second_half(events)
    seconds = last.time - half.time
    return (last.decisions - half.decisions) / seconds if seconds > 0 else None


def waiting_share(events: Sequence[Event]) -> float | None:
    """The share of that same time in which the game stood still."""
    half, last = _second_half(events)
    if half.waited is None or last.waited is None or last.time == half.time:
        return None
    return (last.waited - half.waited) / (last.time - half.time)


def reach(events: Sequence[Event], goal: Goal) -> Event | None:
    """The episode that ends the first whole window with a mean at the goal."""
    if goal.last_lesson is not None:
        events = list(dropwhile(lambda event: event.parameter != goal.last_lesson, events))
    means = _running_means(events, goal.window)
    return next((event for event, mean in means if mean >= goal.score), None)


def learning_curve(events: Sequence[Event]) -> list[tuple[int, float]]:
    """The end of each twentieth of the steps, and the mean score of the episodes that end in it."""
    parts: dict[int, list[float]] = {}
    for event in events:
        if event.score is not None:
            steps = events[-1].decisions
            part = 1 + _STEP_POINTS * max(event.decisions - 1, 0) // steps
            parts.setdefault(part * steps // _STEP_POINTS, []).append(event.score)
    return [(step, round(fmean(scores), 3)) for step, scores in parts.items()]


def describe(events: Sequence[Event], *, launched: float, goal: Goal | None) -> dict[str, Any]:
    """The figures of one run. Times count from its launch."""
    if not events:
        raise ValueError("the game logged nothing")
    facts: dict[str, Any] = {
        "steps": events[-1].decisions,
        "rate": steady_rate(events),
    }
    if goal and (means := _running_means(events, goal.window)):
        if reached := reach(events, goal):
            facts |= {"goal_seconds": reached.time - launched, "goal_steps": reached.decisions}
        span = (means[-1][0].time - means[0][0].time) / _CURVE_POINTS or 1.0
        last_of_each_span = {(event.time - launched) // span: (event, x) for event, x in means}
        facts["curve"] = [
            [round(event.time - launched, 2), round(mean, 3)]
            for event, mean in last_of_each_span.values()
        ]
    return facts


def _second_half(events: Sequence[Event]) -> tuple[Event, Event]:
    last = events[-1]
    return next(event for event in events if event.decisions >= last.decisions / 2), last


def _running_means(events: Sequence[Event], window: int) -> list[tuple[Event, float]]:
    scored = [event for event in events if event.score is not None]
    scores = [event.score for event in events if event.score is not None]
    return [
        (scored[end - 1], fmean(scores[end - window : end]))
        for end in range(window, len(scores) + 1)
    ]
