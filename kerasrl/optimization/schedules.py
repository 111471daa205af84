"""Hyperparameters that change in the course of a run."""

import numpy as np

# Where ML-Agents' linear schedules end. Tuned configs rely on them.
FINAL_LEARNING_RATE = 1e-10
FINAL_EPSILON = 0.1
FINAL_BETA = 1e-5


def scheduled(schedule: str, start: float, end: float, progress: float) -> np.float32:
    """The value when the share `progress` of the schedule has passed."""
    if schedule == "constant":
        return np.float32(start)
    return np.float32(end + (start - end) * max(0.0, 1.0 - progress))
