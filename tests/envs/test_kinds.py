import contextlib
import subprocess
import sys

import gymnasium
import pytest

from kerasrl.cli.init import survey
from kerasrl.envs.kinds import is_same_environment
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.rollout.pool import open_environment
from kerasrl.settings import EnvSettings


@pytest.mark.parametrize(
    ("env_path", "factory"),
    [
        ("gym:CartPole-v1", None),
        ("pettingzoo:tictactoe_v3", None),
        (None, lambda: gymnasium.make("CartPole-v1")),
    ],
)
def test_an_environment_exports_for_what_its_kind_says(env_path, factory):
    recipe = EnvRecipe(settings=EnvSettings(env_path=env_path), factory=factory)
    with contextlib.closing(open_environment(recipe)) as environment:
        targets = {x.spec.target.is_unity for x in survey(environment).behaviors.values()}
    assert targets == {recipe.kind.exports_for_unity}


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (None, "builds/game", True),
        (None, "gym:A-v0", False),
        ("builds/game.exe", "./builds/game", True),
        ("builds/game", "builds/other", False),
        ("gym:A-v0", "gym:mine:A-v0", True),
        ("gym:yours:A-v0", "gym:mine:A-v0", False),
        ("gym:make", "pettingzoo:mine:make", True),  # The first is what a factory leaves.
        ("pettingzoo:rps_v2", "pettingzoo:pettingzoo.classic.rps_v2:env", True),
        ("pettingzoo:classic/rps-v2", "pettingzoo:pettingzoo.classic.rps_v2", True),
        ("pettingzoo:mine/Race-v0", "pettingzoo:games:mine/Race-v0", True),
        ("pettingzoo:classic/rps-v2", "pettingzoo:mine/rps-v2", False),
        ("pettingzoo:rps_v2", "pettingzoo:my_rps_v2", False),
        ("pettingzoo:rps_v2", "pettingzoo:rps_v2:harder", False),
        ("pettingzoo:rps_v2:env", "pettingzoo:rps_v2:raw_env", False),
    ],
)
def test_spellings_of_one_environment(one, other, is_same):
    assert is_same_environment(one, other) == is_same_environment(other, one) == is_same


@pytest.mark.slow
def test_a_process_imports_only_the_kind_that_it_plays():
    program = """
import sys
from kerasrl.rollout.pool import open_environment
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.settings import EnvSettings
assert "gymnasium" not in sys.modules
open_environment(EnvRecipe(settings=EnvSettings(env_path="gym:CartPole-v1"))).close()
assert not {"grpc", "kerasrl.unity", "pettingzoo"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
