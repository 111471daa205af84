"""`auto`'s time scale: its default intervals, and what becomes of a copied configuration's.

Such a configuration is written for PPO, which needs about twenty times the steps. Its `max_steps`
is left alone, since a hard game may need them all.
"""

from kerasrl.settings.switching import Timing

SPEEDUP = 20
SHORTEST_RUN = 100_000
"""A configuration for fewer steps is on this time scale already."""
SUMMARY_FREQ = 5000
KEPT_CHECKPOINTS = 20
"""Enough to keep the early ones, which are the weaker opponents of `compare --opponents`."""

# Below these, snapshots hardly differ, a change of team cuts most episodes short, and evaluations
# take longer than training.
_SHORTEST_INTERVALS = {
    "self_play.save_steps": 4000,
    "self_play.team_change": 20_000,
    "self_play.swap_steps": 1000,
    "evaluation.interval": 10_000,
}


def checkpoint_interval(max_steps: int) -> int:
    """Returns a quarter of the steps that learning should take, from 5,000 to 50,000."""
    return min(max(max_steps // _speedup(max_steps) // 4, SUMMARY_FREQ), 50_000)


DEFAULTS = {
    "summary_freq": SUMMARY_FREQ,
    "checkpoint_interval": checkpoint_interval,
    "keep_checkpoints": KEPT_CHECKPOINTS,
    "self_play": {"save_steps": 4000, "swap_steps": 1000},
    "network_settings": {"normalize": True},
}


def own_timing(copied: Timing, max_steps: int) -> Timing:
    """Shortens a copied configuration's intervals. None is ever made longer."""
    speedup = _speedup(copied.length)

    def own(key: str, value: int) -> int:
        match key:
            case "summary_freq":
                return min(value, SUMMARY_FREQ)
            case "checkpoint_interval":
                return min(value, checkpoint_interval(max_steps))
            case "keep_checkpoints":
                return max(value, KEPT_CHECKPOINTS)
        return min(value, max(value // speedup, _SHORTEST_INTERVALS[key]))

    intervals = {key: own(key, value) for key, value in copied.intervals.items()}
    return Timing(copied.length // speedup if speedup > 1 else max_steps, intervals)


def _speedup(max_steps: int) -> int:
    return min(max(max_steps // SHORTEST_RUN, 1), SPEEDUP)
