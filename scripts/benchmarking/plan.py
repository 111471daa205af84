"""Which runs there are, and in what order."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from .workloads import CENSUS, GYM, INTAKE, PLAYER, SCALING

OURS, CEILING, TENSORFLOW = "kerasrl", "ceiling", "tensorflow"
TRAINERS = {OURS: "kerasrl", "mlagents": "ML-Agents", "sb3": "Stable-Baselines3", "sbx": "SBX"}
SIDES = (*TRAINERS, CEILING, TENSORFLOW)
ALL_OF_CENSUS = "census"


class Job(NamedTuple):
    workload: str
    side: str
    seed: int


def trainers_of(workload: str) -> list[str]:
    if workload in CENSUS or workload in PLAYER:
        return [OURS, "mlagents"]
    return [OURS, "sb3", "sbx"] if workload in GYM else [OURS]


def round_of(seed: int, only: Collection[str] = ()) -> list[Job]:
    """The runs of one round. `only` may name workloads, sides, or both."""
    sides = set(only) & set(SIDES)
    workloads = set(only) - sides
    if ALL_OF_CENSUS in workloads:
        workloads |= set(CENSUS)
    return [
        job
        for job in _every_job(seed)
        if (not sides or job.side in sides) and (not workloads or job.workload in workloads)
    ]


def _every_job(seed: int) -> Iterator[Job]:
    for name in (*CENSUS, *PLAYER, *GYM):
        # Taking turns to go first cancels a slow drift in the machine's speed.
        sides = [*trainers_of(name)[:: 1 if seed % 2 else -1], CEILING]
        if name == "CartPole":
            sides.append(TENSORFLOW)
        yield from (Job(name, side, seed) for side in sides)
    if seed == 1:
        yield from (Job(name, OURS, seed) for name in (*SCALING, *INTAKE))
