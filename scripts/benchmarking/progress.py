"""Turns the progress that games log into a rate, a time to the goal and a learning curve."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from .workloads import Goal

_CURVE_POINTS = 50


class Event(NamedTuple):
    time: float
    decisions: int
    score: float | None = None
    waited: float | None = None  # seconds so far in which the game stood still for an answer


def read_events(path: Path) -> list[Event]:
    """Reads one game's log, which has the format of the player's --score."""
    with path.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file if line.endswith("\n")]
    if sum(row.get("event") == "connected" for row in rows) > 1:
        raise ValueError("the player was restarted")
    return [
        Event(row["time"], row["decisions"], row.get("score"), row.get("waited")) for row in rows
    ]


def merge(logs: Iterable[Sequence[Event]]) -> list[Event]:
    """One timeline, whose decisions are those of all games together."""
    events = [(event, game) for game, log in enumerate(logs) for event in log]
    counts: dict[int, int] = {}
    merged = []
    for event, game in sorted(events, key=lambda pair: pair[0].time):
        counts[game] = event.decisions
        merged.append(event._replace(decisions=sum(counts.values())))
    return merged


def steady_rate(events: Sequence[Event]) -> float | None:
    """Decisions per second over the second half of the decisions."""
    half, last = _second_half(events)
    seconds = last.time - half.time
    return (last.decisions - half.decisions) / seconds if seconds > 0 else None


def waiting_share(events: Sequence[Event]) -> float | None:
    """The share of that same time in which the game stood still. The events are one game's."""
    half, last = _second_half(events)
    if half.waited is None or last.waited is None or last.time == half.time:
        return None
    return (last.waited - half.waited) / (last.time - half.time)


def describe(events: Sequence[Event], *, launched: float, goal: Goal | None) -> dict[str, Any]:
    """The figures of one run. Times count from its launch."""
    if not events:
        raise ValueError("the game logged nothing")
    facts: dict[str, Any] = {
        "steps": events[-1].decisions,
        "rate": steady_rate(events),
        "first_seconds": events[0].time - launched,
    }
    if goal and (means := _running_means(events, goal.window)):
        facts["final_score"] = means[-1][1]
        if reached := next((event for event, mean in means if mean >= goal.score), None):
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
