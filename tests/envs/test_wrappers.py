import json
import sys

import gymnasium
import pytest

from kerasrl.data.specs import TeamKey
from kerasrl.errors import ConfigError, UserCodeError
from kerasrl.export.contract import Provenance, read_metadata, write_metadata
from kerasrl.settings import Plugin, load_settings
from tests.envs.toys import Counter, Relay, exchanges_of, only, opened

HERE = __name__


def scaled(env, factor=1, shift=0):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * factor + shift)


def forgetful(env):
    scaled(env)


def counter(length):
    return Counter(length)


class Taxi(Counter):
    """Gymnasium has an id of this name."""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_every_copy_is_wrapped_from_the_first_listed_outwards():
    wrappers = [Plugin(f"{HERE}:scaled", {"factor": 10}), Plugin(f"{HERE}:scaled", {"shift": 3})]
    exchanges = exchanges_of(2, Counter, wrappers=wrappers, num_areas=2)
    assert only(exchanges[1]).rewards.tolist() == [1 * 10 + 3] * 2


def test_a_list_in_the_file_serves_as_the_tuple_or_array_that_a_wrapper_declares(project):
    (project / "config.yaml").write_text(
        """
env_settings:
  wrappers:
    - gymnasium.wrappers:FlattenObservation
    - {import_path: gymnasium.wrappers:ReshapeObservation, options: {shape: [3, 1]}}
    - {import_path: gymnasium.wrappers:RescaleAction, options: {min_action: [0], max_action: [9]}}
"""
    )
    wrappers = load_settings("config.yaml").env_settings.wrappers
    spec = only(exchanges_of(1, env_path="gym:Pendulum-v1", wrappers=wrappers)[0]).spec
    assert (spec.sensors[0].native.shape, spec.actions.high) == ((3, 1), (9,))


def test_a_score_adds_up_the_games_own_rewards_over_skipped_frames():
    wrappers = [Plugin("gymnasium.wrappers:MaxAndSkipObservation", {"skip": 2})]
    wrappers.append(Plugin(f"{HERE}:scaled", {"factor": 10}))
    _, *steps = map(only, exchanges_of(3, lambda: Counter(4), wrappers=wrappers))
    assert [records.scores.tolist() for records in steps] == [[1 + 2], [3 + 4, 0]]
    assert [records.rewards.tolist() for records in steps] == [[30], [70, 0]]


def test_a_game_is_left_as_it_was_once_its_rewards_have_been_counted():
    game = Counter()
    exchanges_of(2, lambda: scaled(game))
    assert "step" not in vars(game)


def test_a_pettingzoo_game_is_wrapped_too():
    wrappers = [Plugin("pettingzoo.utils:parallel_to_aec")]
    path = "pettingzoo:mpe2.simple_spread_v4"
    agents = only(exchanges_of(1, env_path=path, wrappers=wrappers)[0]).agent_ids
    assert agents.tolist() == [0]  # Unwrapped, all three would act at once.


@pytest.mark.parametrize(
    ("wrapper", "error", "advice"),
    [
        (Plugin(f"{HERE}:scaled", {"factr": 2}), ConfigError, r"\[0\].*factr.*are factor, shift"),
        (Plugin("gymnasium.wrappers:TimeLimit"), ConfigError, "missing.*max_episode_steps"),
        (Plugin(f"{HERE}:forgetful"), ConfigError, "returned a NoneType"),
        (Plugin(f"{HERE}:HERE"), ConfigError, "a class or a function"),
        (Plugin("gymnasium.wrappers:Absent"), ConfigError, "has no 'Absent'"),
        (Plugin("gymnasium.wrappers:ClipAction"), UserCodeError, "in gymnasium.wrappers:ClipAct"),
    ],
)
def test_a_wrong_wrapper_is_named_and_its_game_closed(wrapper, error, advice):
    closed = []
    game = type("Game", (Counter,), {"close": lambda _: closed.append(True)})
    with pytest.raises(error, match=advice):
        opened(game, wrappers=[wrapper])
    assert closed == [True]


def test_unity_takes_no_wrappers():
    with pytest.raises(ConfigError, match="for Gymnasium and PettingZoo"):
        opened(wrappers=[Plugin(f"{HERE}:scaled")])


def test_a_function_or_class_in_a_module_is_a_factory():
    made = exchanges_of(2, env_path=f"gym:{HERE}:counter", env_kwargs={"length": 1})
    assert made[1].records[TeamKey("Counter")].num_ended == 1
    assert only(exchanges_of(1, env_path=f"gym:{HERE}:Taxi")[0]).spec.sensors[0].shape == (2,)
    assert TeamKey("judge") in exchanges_of(1, env_path=f"gym:{HERE}:{Relay.__name__}")[0].records
    with pytest.raises(ConfigError, match="a function or class 'countr'"):
        opened(env_path=f"gym:{HERE}:countr")


@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_a_registered_id_wins_over_its_class(project):
    (project / "short_games.py").write_text(
        "import gymnasium\nfrom tests.envs.toys import Counter as Brief\n"
        "gymnasium.register('Brief-v0', Brief, max_episode_steps=1)\n"
    )
    assert only(exchanges_of(2, env_path="gym:short_games:Brief")[1]).truncated.tolist() == [True]


def test_a_model_names_its_factory_and_wrappers_but_not_their_options(tmp_path):
    wrappers = [Plugin(f"{HERE}:scaled", {"factor": 8675309})]
    spec = only(exchanges_of(1, env_path=f"gym:{HERE}:Taxi", wrappers=wrappers)[0]).spec
    text = write_metadata(Provenance("Taxi", 1, {}), spec, 0)
    named = {"env_path": f"gym:{HERE}:Taxi", "wrappers": [f"{HERE}:scaled"]}
    assert json.loads(text)["spec"]["source"] == named
    assert read_metadata(text, tmp_path)[1].source == spec.source
    assert "8675309" not in text
