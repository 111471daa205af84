"""Numbers that ML-Agents trains with and our classes refuse, and what is used in their place."""

from collections.abc import Callable
from typing import Any

from kerasrl.settings.behaviors import BehaviorSettings, CloningSettings, SelfPlaySettings
from kerasrl.settings.environments import EnvSettings
from kerasrl.settings.networks import NetworkSettings
from kerasrl.settings.parameters import SAMPLERS, UNSEEDED, CompletionCriteria
from kerasrl.settings.values import to_float

Rule = Callable[[float], float | None]


def _floor(minimum: int) -> Rule:
    return _below(minimum, use=minimum)


def _below(minimum: int, *, use: int | None) -> Rule:
    return lambda number: use if number < minimum else number


def _seed(number: float) -> float:
    """Unity's generator ignores the sign."""
    return int(-number) if number < UNSEEDED else number


_RULES: dict[Any, dict[str, Rule]] = {
    BehaviorSettings: {
        "max_steps": _floor(1),
        "time_horizon": _floor(1),
        # ML-Agents fails on 0. Below that it writes after every trajectory, which nobody means.
        "summary_freq": _below(0, use=50000),
        "checkpoint_interval": _below(0, use=500000),
    },
    "PPOSettings": {"batch_size": _floor(1), "buffer_size": _floor(1), "num_epoch": _floor(0)},
    "SACSettings": {"buffer_size": _floor(1), "buffer_init_steps": _floor(0)},
    NetworkSettings: {"hidden_units": _floor(1), "num_layers": _floor(0)},
    CloningSettings: {
        "steps": _floor(0),
        "samples_per_update": _floor(0),
        "num_epoch": _below(1, use=3),
        "batch_size": _below(1, use=None),
    },
    SelfPlaySettings: {"save_steps": _floor(0), "team_change": _floor(0), "swap_steps": _floor(0)},
    CompletionCriteria: {"min_lesson_length": _floor(0)},
    EnvSettings: {
        "max_lifetime_restarts": _below(-1, use=0),
        "restarts_rate_limit_n": _below(-1, use=0),
        "restarts_rate_limit_period_s": _floor(0),
    },
    **{sampler: {"seed": _seed} for sampler in SAMPLERS.values()},
}


def stand_in(section: type, key: str, value: Any) -> Any:
    """What is used for the `value` written under `key`. Mostly that is the very same object."""
    try:
        rule, number = (_RULES.get(section) or _RULES[section.__name__])[key], to_float(value)
    except (KeyError, ValueError):
        return value
    return value if rule(number) == number else rule(number)
