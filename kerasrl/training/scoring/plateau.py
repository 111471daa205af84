"""Tells when a behavior's score has stopped rising."""

import math

import numpy as np

from kerasrl.experience.scores import History

MIN_SCORES = 12
LEARNED_ERRORS = 5.0
"""The standard errors by which a gain must stand out. Many, as the test is made at every score."""

# Over the later half of the steps, as shares of all that has been gained:
LARGEST_RISE = 0.05
LARGEST_FALL = 0.15  # A run should not end in a dip.

_ROUNDING = 1e-5  # Rewards are summed in float32.


def has_levelled_off(steps: np.ndarray, scores: np.ndarray) -> bool:
    """Whether the scores rose clearly, and then hardly moved for the later half of their steps.

    Only ratios of differences count, so neither the rewards' scale nor their offset matters.
    """
    is_late = steps >= (steps[0] + steps[-1]) / 2
    late = scores[is_late]
    if len(scores) < MIN_SCORES or len(late) < MIN_SCORES // 2:
        return False
    # Differences between neighbors measure the noise, whatever slow trend lies under it.
    noise = max(math.sqrt(np.mean(np.diff(late) ** 2) / 2), _ROUNDING * abs(late.mean()))

    # A quick learner's start is its first score alone. A slow one's is the mean of many.
    counts = np.arange(1, len(scores) // 4 + 1)
    gains = late.mean() - np.cumsum(scores)[: len(counts)] / counts
    is_clear = gains > LEARNED_ERRORS * noise * np.sqrt(1 / counts + 1 / len(late))
    if not is_clear.any():
        return False
    gain = gains[is_clear].max()

    # The least-squares line through the later half, and the standard error of its rise.
    times = (steps[is_late] - steps[is_late].mean()) / ((steps[-1] - steps[0]) / 2)
    rise = times @ (late - late.mean()) / (times @ times)
    error = noise / math.sqrt(times @ times)
    return bool(-LARGEST_FALL * gain <= rise and rise + 2 * error <= LARGEST_RISE * gain)


def find_plateau(history: History) -> tuple[float, int] | None:
    """The level at which the scores have settled and the step since which, if they have."""
    steps, scores = np.array(history.steps), np.array([score.mean for score in history.scores])
    if not (len(steps) and has_levelled_off(steps, scores)):
        return None
    is_late = steps >= (steps[0] + steps[-1]) / 2
    return float(scores[is_late].mean()), int(steps[is_late][0])
