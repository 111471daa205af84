import math

import pytest

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import EditorStoppedError, EnvCrashError, EnvError
from kerasrl.rollout.pool import Restarts, allowed_silence
from kerasrl.settings import EnvSettings

HOUR = 3600


def crash_at(times, **settings):
    restarts = Restarts(EnvRecipe(settings=EnvSettings(**settings)), clock=iter(times).__next__)
    for _ in times:
        restarts.prepare(EnvCrashError("the end of the log"))
    return restarts


@pytest.mark.parametrize(
    ("times", "settings"),
    [
        ([0, 60, 120], {}),
        ([0, 1], {"restarts_rate_limit_n": 2}),
        (range(50), {"restarts_rate_limit_n": -1, "max_lifetime_restarts": -1}),
        ([0, 100, 3 * HOUR, 4 * HOUR], {"max_lifetime_restarts": 2}),
    ],
)
def test_restarts_within_the_limits(times, settings):
    assert crash_at(times, **settings).recipe.restarts == len(times)


@pytest.mark.parametrize(
    ("times", "settings", "flag"),
    [
        ([0, 59], {}, "--restarts-rate-limit-n"),
        ([0], {"max_lifetime_restarts": 0}, "--max-lifetime-restarts"),
        ([0, HOUR, 2 * HOUR], {"max_lifetime_restarts": 2}, "--max-lifetime-restarts"),
    ],
)
def test_past_a_limit_the_error_names_it_and_the_cause(times, settings, flag):
    with pytest.raises(EnvError, match=f"(?s){flag}.*the end of the log") as caught:
        crash_at(times, **settings)
    assert not isinstance(caught.value, EnvCrashError)


def test_the_editor_never_counts_and_each_launch_is_new():
    recipe = EnvRecipe(settings=EnvSettings(max_lifetime_restarts=0))
    restarts = Restarts(recipe, index=1, num_workers=3)
    launches = {restarts.launch: recipe.seed}
    for _ in range(3):
        restarts.prepare(EditorStoppedError("stopped"))
        launches[restarts.launch] = restarts.recipe.seed
    assert list(launches) == [1, 4, 7, 10]
    assert restarts.recipe.restarts == 3
    assert len(set(launches.values())) == 4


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
