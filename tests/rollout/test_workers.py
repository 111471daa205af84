import math

import pytest

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.rollout.pool import allowed_silence
from kerasrl.settings import EnvSettings


@pytest.mark.parametrize(
    ("env_path", "factory", "at_first", "later"),
    [
        pytest.param("gym:A-v0", None, 60, 10 + 1, id="Python gets a minute for its imports"),
        pytest.param(None, object, 60, 10 + 1, id="a factory is not the Editor"),
        pytest.param("game", None, 2 * 11 + 60, 2 * 11 + 60, id="a player times out first"),
        pytest.param(None, None, math.inf, math.inf, id="the Editor may be paused"),
    ],
)
def test_how_long_a_worker_may_be_silent(env_path, factory, at_first, later):
    recipe = EnvRecipe(settings=EnvSettings(env_path=env_path, timeout_wait=10), factory=factory)
    assert allowed_silence(recipe, has_answered=False, delay=1) == at_first
    assert allowed_silence(recipe, has_answered=True, delay=1) == later
