"""How far a run of `mlagents-learn` had come: its steps, lessons and ratings."""

import contextlib
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kerasrl.checkpoints.handovers import Handover
from kerasrl.checkpoints.originals import find_torch_files
from kerasrl.errors import ConfigError
from kerasrl.mlagents.torch_files import read_torch_file
from kerasrl.reporting.curves import read_curves

logger = logging.getLogger(__name__)

RATING = "Self-play/ELO"
LESSON = "Environment/Lesson Number/"
_REWARD, _GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"


def read_handovers(
    run: Path, behaviors: list[str], *, originals: Path, step: int | None
) -> dict[str, Handover]:
    """Each behavior's newest whole checkpoint, or the one that is nearest to `step`.

    Args:
        originals: Where `run_logs` is as ML-Agents wrote it.
    """
    files = find_torch_files(run)
    steps = sorted({x for name in behaviors for x in files[name] if x is not None})
    if step is not None and step not in steps:
        raise ConfigError(
            f"--resume-step {step}: the run in {run} keeps no checkpoint of that step. "
            f"The steps that it keeps: {', '.join(map(str, steps)) or 'none'}."
        )
    status, handovers = _read_status(originals), {}
    for name in behaviors:
        path, reached = _first_whole(_candidates(files[name], step))
        charted = {
            tag: earlier[-1]
            for tag, points in read_curves(path.parent).items()
            if (earlier := [point.value for point in points if point.step <= reached])
        }
        # The status is exact, but a run that was killed leaves none, or that of an earlier end.
        ended_at = _number(status, name, "final_checkpoint", "steps")
        stated = _stated(status, name) if step in (None, ended_at) else {}
        statistics = charted | stated if ended_at == reached else stated | charted
        reward = charted[_REWARD] + charted.get(_GROUP_REWARD, 0.0) if _REWARD in charted else None
        handovers[name] = Handover(path=path, step=reached, reward=reward, statistics=statistics)
    return handovers


def _candidates(files: Mapping[int | None, Path], step: int | None) -> list[Path]:
    """Best first."""
    numbered = sorted((x for x in files if x is not None), reverse=True)
    if step is not None and numbered:
        return [files[min(numbered, key=lambda other: abs(other - step))]]
    return [files[x] for x in (None, *numbered) if x in files]


def _first_whole(paths: list[Path]) -> tuple[Path, int]:
    """ML-Agents writes over `checkpoint.pt` in place, so a kill can tear it."""
    problems: list[ConfigError] = []
    for path in paths:
        try:
            step = _read_step(path)
        except ConfigError as error:
            problems.append(error)
            continue
        if problems:
            logger.warning("%s is damaged. Falling back to %s.", paths[0], path.name)
        return path, step
    raise problems[0]


def _read_step(path: Path) -> int:
    saved = read_torch_file(path)
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
        (step,) = saved["global_step"].values()
        return max(int(step.item()), 0)
    raise ConfigError(
        f"{path} holds no step count, so mlagents-learn did not write it. Move it out of the run."
    )


def _read_status(run: Path) -> Mapping[str, Any]:
    try:
        return dict(json.loads((run / "run_logs" / "training_status.json").read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def _stated(status: Mapping[str, Any], behavior: str) -> dict[str, float]:
    """The status, under the tags that chart the same things."""
    stated = {LESSON + name: _number(status, name, "lesson_num") for name in status}
    stated[RATING] = _number(status, behavior, "elo")
    return {tag: value for tag, value in stated.items() if value is not None}


def _number(data: Any, *keys: str) -> float | None:
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data if isinstance(data, int | float) and math.isfinite(data) else None
