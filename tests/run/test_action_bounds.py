import numpy as np
import pytest
from gymnasium.spaces import Box

from kerasrl.envs.spaces import describe_spaces
from kerasrl.errors import ConfigError
from kerasrl.run.behaviors import check_action_bounds
from kerasrl.settings import behavior_from_dict

LARGEST = np.finfo(np.float32).max
OPEN_RANGES = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 4), (-LARGEST, LARGEST), (0, LARGEST)]


def check(trainer_type, low, high, *, is_resumed=False, **network):
    """The range is that of the second of two actions."""
    space = Box(np.float32([-2, low]), np.float32([2, high]))
    settings = behavior_from_dict({"trainer_type": trainer_type, "network_settings": network})
    actions = describe_spaces(Box(0, 1, (1,)), space).actions
    check_action_bounds("Arm", actions, settings, is_resumed=is_resumed)


@pytest.mark.parametrize(("low", "high"), OPEN_RANGES)
def test_sac_refuses_to_start_on_an_action_that_lacks_a_bound(low, high):
    with pytest.raises(ConfigError, match=r"action 1 of 'Arm'.*inf.*finite bounds"):
        check("sac", low, high)


def test_a_sac_run_that_has_begun_goes_on_with_a_warning(caplog):
    check("sac", -np.inf, np.inf, is_resumed=True)
    assert "never acts beyond -1 to 1" in caplog.text


@pytest.mark.parametrize(("low", "high"), [(5, np.inf), (-np.inf, -3)])
def test_ppo_warns_if_every_sample_would_be_clipped(low, high, caplog):
    check("ppo", low, high)
    assert "clipped to that bound" in caplog.text


def test_actions_within_reach_pass_in_silence(caplog):
    for low, high in OPEN_RANGES:
        check("ppo", low, high)
    check("ppo", 5, np.inf, initial_log_std=2.0)
    check("sac", 5, 1000)
    assert not caplog.records
