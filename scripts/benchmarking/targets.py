"""Each ratio that kerasrl aims for, computed from medians. What was not measured is NaN."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from .plan import CEILING, OURS, TENSORFLOW, TRAINERS
from .results import Results, median_or_nan
from .workloads import CENSUS, PLAYER

_PEER = "mlagents"
_SIX = ("Recall", "Grid", "Pick", "Rescue", "Duel", "Trek-gail")


class Check(NamedTuple):
    """`runs` is the fewest behind any median in it."""

    subject: str
    value: float
    measured: str
    target: str
    is_met: bool
    runs: int


def check_targets(results: Results) -> list[Check]:
    return [
        *_on_the_census(results),
        *_against_mlagents(results),
        *_on_gymnasium(results),
        *_footprint(results),
    ]


def census_ratios(results: Results, other: str) -> dict[str, float]:
    """Our rate against another side's, for each project."""
    return {name: _ratio(results, name, other, "rate") for name in CENSUS}


def census_mean(results: Results, other: str) -> float:
    return _over_all(geometric_mean, list(census_ratios(results, other).values()))


def steps_ratio(results: Results, name: str) -> float | None:
    """Our steps to the goal over the peer's; None if neither gets there in its median run.

    A peer that does not get there is credited with arriving on its last step. We are not.
    """
    ours, theirs = (
        median_or_nan(run.get("goal_steps", math.inf) for run in results.runs(name, side))
        for side in (OURS, _PEER)
    )
    if math.isinf(ours) and math.isinf(theirs):
        return None
    return ours / (results.median(name, _PEER, "steps") if math.isinf(theirs) else theirs)


def _on_the_census(results: Results) -> Iterable[Check]:
    subject = "Seven real projects: rate against ML-Agents, as a geometric mean"
    runs = _fewest(results, CENSUS, [OURS, _PEER])
    yield _at_least(3, subject, census_mean(results, _PEER), runs)
    for name, share in census_ratios(results, CEILING).items():
        target = 0.6 if name == "Soccer" else 0.8
        subject, runs = f"{name}: share of the ceiling", _fewest(results, [name], [OURS, CEILING])
        yield Check(subject, share, f"{share:.0%}", f"at least {target:.0%}", share >= target, runs)


def _against_mlagents(results: Results) -> Iterable[Check]:
    def fewest(names: Iterable[str]) -> int:
        return _fewest(results, names, [OURS, _PEER])

    speedup = {name: _ratio(results, name, _PEER, "rate") for name in PLAYER}
    ppo, share = speedup["Balance"], _ratio(results, "Balance", CEILING, "rate")
    yield Check(
        "Balance, PPO: rate against ML-Agents",
        ppo,
        f"{ppo:.2f}×" + ("" if math.isnan(share) else f"; {share:.0%} of the ceiling"),
        "4×, or 70% of the ceiling",
        ppo >= 4 or share >= 0.7,
        fewest(["Balance"]),
    )
    yield _at_least(5, "Balance, SAC: the same", speedup["Balance-sac"], fewest(["Balance-sac"]))
    six = [speedup[name] for name in _SIX]
    subject = f"{', '.join(_SIX)}: the same, as a geometric mean"
    yield _at_least(3, subject, _over_all(geometric_mean, six), fewest(_SIX))
    subject = f"The lowest of those six ({min(_SIX, key=lambda name: speedup[name])})"
    yield _at_least(2, subject, _over_all(min, six), fewest(_SIX))
    yield _at_least(1.5, "Wide: rate against ML-Agents", speedup["Wide"], fewest(["Wide"]))

    times = {name: _ratio(results, name, _PEER, "seconds") for name in PLAYER}
    worst, name = _over_all(max, list(times.values())), max(times, key=lambda name: times[name])
    subject = f"Launch to exit against ML-Agents, at worst ({name})"
    yield Check(subject, worst, f"{worst:.2f}×", "under 1×", worst < 1, fewest(PLAYER))

    ratios = {name: steps_ratio(results, name) for name, x in PLAYER.items() if x.goal}
    counted = {name: ratio for name, ratio in ratios.items() if ratio is not None}
    mean = _over_all(geometric_mean, list(counted.values()))
    missed = ", ".join(name for name, ratio in counted.items() if math.isinf(ratio))
    yield Check(
        f"Steps to the goal against ML-Agents, as a geometric mean of {len(counted)} workloads",
        mean,
        f"goal not reached: {missed}" if missed else f"{mean:.2f}×",
        "at most 1.15×",
        mean <= 1.15,
        fewest(ratios),
    )


def _on_gymnasium(results: Results) -> Iterable[Check]:
    for name in ("CartPole", "HalfCheetah"):
        ratios = {peer: _ratio(results, name, peer, "rate") for peer in ("sb3", "sbx")}
        faster = TRAINERS[min(ratios, key=lambda peer: ratios[peer])]
        yield _at_least(
            2,
            f"{name}, PPO: rate against the faster peer ({faster})",
            _over_all(min, list(ratios.values())),
            _fewest(results, [name], [OURS, *ratios]),
        )
    for peer, target in (("sb3", 2), ("sbx", 1.3)):
        yield _at_least(
            target,
            f"Pendulum, SAC: rate against {TRAINERS[peer]}",
            _ratio(results, "Pendulum", peer, "rate"),
            _fewest(results, ["Pendulum"], [OURS, peer]),
        )


def _footprint(results: Results) -> Iterable[Check]:
    first_action = results.median("CartPole", OURS, "first_seconds")
    start = first_action / results.median("CartPole", TENSORFLOW, "seconds")
    subject = "Launch to the first action on CartPole, against `import tensorflow`"
    runs = _fewest(results, ["CartPole"], [OURS, TENSORFLOW])
    yield Check(subject, start, f"{start:.2f}×", "under 2.5×", start < 2.5, runs)

    memory = _ratio(results, "Balance", _PEER, "megabytes")
    subject = "Peak memory on Balance against ML-Agents"
    runs = _fewest(results, ["Balance"], [OURS, _PEER])
    yield Check(subject, memory, f"{memory:.2f}×", "at most 2×", memory <= 2, runs)

    pair = ("one-player", "four-players")
    runs = _fewest(results, pair, [OURS])
    one, four = (results.median(name, OURS, "megabytes") for name in pair)
    added = (four - one) / 3
    subject = "Memory for each further worker"
    yield Check(subject, added, f"{added:.0f} MB", "under 150 MB", added < 150, runs)
    one, four = (results.median(name, OURS, "rate") for name in pair)
    yield _at_least(3.4, "Four players that wait: rate against one", four / one, runs)


def _at_least(target: float, subject: str, ratio: float, runs: int) -> Check:
    return Check(subject, ratio, f"{ratio:.2f}×", f"at least {target:g}×", ratio >= target, runs)


def _ratio(results: Results, name: str, other: str, figure: str) -> float:
    return results.median(name, OURS, figure) / (results.median(name, other, figure) or math.nan)


def _fewest(results: Results, names: Iterable[str], sides: Sequence[str]) -> int:
    return min(len(results.runs(name, side)) for name in names for side in sides)


def _over_all(combine: Callable[[Sequence[float]], float], values: Sequence[float]) -> float:
    return combine(values) if values and all(value > 0 for value in values) else math.nan
