"""Gymnasium environments that are slightly off, or wrong."""

import random
import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.wrappers import warn_of_missing_wrappers
from kerasrl.errors import ConfigError, EnvError
from kerasrl.rollout.pool import open_environment
from kerasrl.settings import ConstantSampler, EnvSettings, Plugin
from tests.envs.toys import Counter, exchanges_of, only, opened, watch

UNIT = spaces.Box(0, 1, (2,))
PICTURE = spaces.Box(0, 255, (8, 8, 1), np.uint8)


class Shows(gymnasium.Env):
    """Shows the given observations in turn. With `end`, the last one ends the episode."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, *observations, end=None):
        self.observation_space, self.observations, self.end = space, observations, end

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.observations[0], {}

    def step(self, action):
        self.count = min(self.count + 1, len(self.observations) - 1)
        end = self.end if self.count == len(self.observations) - 1 else None
        return self.observations[self.count], 1, end == "terminated", end == "truncated", {}


def shown(space, *observations, end=None):
    """The first row of the first sensor in each of three exchanges."""
    exchanges = exchanges_of(3, lambda: Shows(space, *observations, end=end))
    return [only(exchange).observations[0][0].tolist() for exchange in exchanges]


def test_a_picture_of_fractions_in_a_uint8_space_is_refused_even_after_a_black_one():
    with pytest.raises(EnvError, match=r"float64 values from 0.9 to 0.9.*uint8.*be black"):
        shown(PICTURE, np.zeros((8, 8, 1)), np.full((8, 8, 1), 0.9))


@pytest.mark.parametrize(
    ("space", "observation", "complaint"),
    [
        (PICTURE, np.full((8, 8, 1), 300), "int64 values.*uint8 Box.*wrap around"),
        (PICTURE, np.full((8, 8, 1), 7.5), "Fractions are cut off"),
        (spaces.Discrete(3), 0.5, "Fractions are cut off"),
        (spaces.Discrete(3, start=1), 0, "holds 0, outside 1 to 3"),
        (spaces.MultiBinary(2), [0, 2], r"Element \[1\] is 2, outside 0 to 1"),
        (spaces.Box(0, 9, (1,), int), [0.5], "gets the fractions"),
        (spaces.Dict(a=UNIT), {"a": np.float32([0, 7])}, r"\['a'\].*\[1\] is 7, outside 0 to 1"),
        (spaces.Dict(a=UNIT), {"a": [0, 0], "b": 1}, r"has \['b'\], which its space lacks"),
        (spaces.Tuple([UNIT]), ([0, 0], 1), r"has \[1\], which its space lacks"),
        (spaces.Dict(a=UNIT, job=spaces.Text(3)), {"a": [0, 0], "job": "go"}, "'job'.* is text"),
    ],
)
def test_what_disagrees_with_the_space_is_said_once(space, observation, complaint, warned):
    shown(space, observation)
    (message,) = warned
    assert re.search(complaint, message)


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (UNIT, np.float64([0.5, 1 + 1e-9]), [0.5, 1]),
        (UNIT, (0, 1), [0, 1]),
        (UNIT, [[0, 1]], [0, 1]),
        (spaces.Box(0, 3, (4,)), np.arange(4).reshape(2, 2), [0, 1, 2, 3]),
        (spaces.Box(0, 1, (1,)), 0.5, [0.5]),
        (spaces.Discrete(2), np.float32([1]), [0, 1]),
        (spaces.Discrete(2), True, [0, 1]),
        (spaces.Dict({7: UNIT}), {7: [0, 1]}, [0, 1]),
        (PICTURE, np.full((8, 8), 200.0), np.full((8, 8, 1), 200).tolist()),
        (spaces.Discrete(2), {"observation": 1, "action_mask": [0, 1]}, [0, 1]),
    ],
)
def test_what_can_mean_only_one_thing_is_read_in_silence(space, observation, expected, warned):
    assert shown(space, observation) == [expected] * 3
    assert not warned


def test_a_value_outside_the_choices_is_none_of_them():
    assert shown(spaces.MultiDiscrete([2, 2]), [2, 1], [-1, 0])[:2] == [[0, 0, 0, 1], [0, 0, 1, 0]]


@pytest.mark.parametrize("final", [None, [], {}, np.zeros(3), np.float32([np.nan, 0])])
def test_a_terminal_observation_that_is_none_repeats_the_one_before(final, warned):
    assert shown(UNIT, [0, 0], [0, 1], final, end="terminated") == [[0, 0], [0, 1], [0, 1]]
    assert not warned


def test_the_stand_in_comes_from_the_same_episode_and_a_truncation_says_so(warned):
    assert shown(UNIT, [1, 0], None, end="truncated") == [[1, 0]] * 3
    (message,) = warned
    assert "time limit" in message


def test_an_observation_that_is_none_within_an_episode_is_refused():
    with pytest.raises(EnvError, match="NoneType, not numbers"):
        shown(UNIT, [0, 0], None)


class SeedOnly(Counter):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class Bare(Counter):
    def seed(self, seed):
        self.log.append(seed)

    def reset(self):
        return self.state, {}


def test_a_reset_may_lack_its_keywords_also_inside_wrappers():
    seeds, old_seeds = [], []
    exchanges_of(2, lambda: gymnasium.wrappers.TimeLimit(SeedOnly(log=seeds), 1))
    exchanges_of(2, lambda: gymnasium.wrappers.TimeLimit(Bare(log=old_seeds), 1))
    assert [entry["seed"] for entry in seeds] == [*old_seeds, None]


def test_parameters_are_not_dropped_in_silence():
    with opened(SeedOnly) as environment:
        environment.set_parameters({"size": ConstantSampler(value=2)})
        with pytest.raises(EnvError, match=r"SeedOnly\.reset takes no options"):
            watch(environment, 1)


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (([0, 0], 0, False, {}), "four values, as in the old Gym"),
        (None, "step returned a NoneType"),
        (([0, 0], 0, np.array([True, False]), False, {}), "one bool for each"),
    ],
)
def test_a_wrong_result_of_step_is_named(result, complaint):
    with pytest.raises(EnvError, match=complaint):
        exchanges_of(2, type("Odd", (Counter,), {"step": lambda *_: result}))


def test_spaces_are_read_after_the_first_reset():
    class Late(Shows):
        def reset(self, **arguments):
            self.observation_space = UNIT
            return super().reset(**arguments)

    assert only(exchanges_of(1, lambda: Late(None, [0, 1]))[0]).spec.sensors[0].shape == (2,)
    with pytest.raises(EnvError, match="has no observation_space"):
        shown(None, [0, 1])


class Doors(Counter):
    def action_masks(self):
        return np.arange(3) == self.state[1]


def test_a_mask_method_is_asked_through_wrappers_after_each_step_and_reset():
    lengths = iter([2, 9])
    exchanges = exchanges_of(
        3, lambda: gymnasium.wrappers.TimeLimit(Doors(next(lengths)), 9), num_areas=2
    )
    waiting = [r.action_masks[r.num_ended :].tolist() for r in map(only, exchanges)]
    assert waiting == [[[1, 0, 0]] * 2, [[0, 1, 0]] * 2, [[1, 0, 0], [0, 0, 1]]]


def test_a_wrappers_mask_wins_and_a_method_that_needs_a_state_is_not_called():
    class Locked(gymnasium.Wrapper):
        def action_masks(self):
            return [False, False, True]

    class Helper(Counter):
        def action_mask(self, state):
            raise AssertionError

    assert only(exchanges_of(1, lambda: Locked(Doors()))[0]).action_masks.tolist() == [[0, 0, 1]]
    assert only(exchanges_of(1, Helper)[0]).action_masks is None


class Dice(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (5,)), spaces.Box(0, 1, (1,))

    def __init__(self):
        self.layout = random.random()

    def reset(self, *, seed=None, options=None):
        global_draws = self.layout, random.random(), np.random.rand()  # noqa: NPY002
        return [*global_draws, self.np_random.random(), *self.action_space.sample()], {}

    def step(self, action):
        return self.reset()[0], 0, False, False, {}


def test_a_seed_covers_the_global_generators_and_leaves_the_programs_alone():
    def draws(**arguments):
        with opened(Dice, **arguments) as environment:
            first = watch(environment, 1)
            random.random(), np.random.rand()  # noqa: NPY002
            exchanges = first + watch(environment, 1)
        return np.array([only(exchange).observations[0][0] for exchange in exchanges])

    np.testing.assert_array_equal(draws(seed=1), draws(seed=1))
    assert (draws(seed=1) != draws(seed=2)).all()
    assert (draws(seed=1) != draws(seed=1, worker_id=1)).all()
    first, second = draws(seed=1)
    assert (first != second)[1:].all()

    random.seed(3), np.random.seed(3)  # noqa: NPY002
    exchanges_of(2, Dice)
    assert random.random() == random.Random(3).random()
    assert np.random.rand() == np.random.RandomState(3).rand()  # noqa: NPY002


class Standardized(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_mean, self.running_var, self.count = 0, 1, 0


def with_own_statistics(game):
    game.statistics = gymnasium.wrappers.utils.RunningMeanStd()
    return game


def in_a_batch(game):
    return gymnasium.vector.SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeObservation(game)])


@pytest.mark.parametrize(
    "wrapper",
    [
        gymnasium.wrappers.NormalizeObservation,
        lambda game: gymnasium.wrappers.TimeLimit(Standardized(game), 9),
        type("DiscreteGauge", (Standardized,), {}),
        with_own_statistics,
        in_a_batch,
    ],
)
def test_training_under_running_statistics_is_refused_however_deep_they_lie(wrapper):
    with pytest.raises(ConfigError, match=r"Remove it from the code .*`normalize: true`"):
        opened(lambda: wrapper(Counter()))


@pytest.mark.parametrize("names", ["mean std n", "demand_mean demand_std step_count"])
def test_a_games_own_mean_and_deviation_are_no_normalizer(names):
    game = type("NormalBandit", (Counter,), {})()
    vars(game).update(dict.fromkeys(names.split(), 1))
    assert only(exchanges_of(2, lambda: game)[1]).rewards.tolist() == [1]


def test_frozen_statistics_and_those_of_rewards_are_trained_under(warned):
    def make():
        frozen = gymnasium.wrappers.NormalizeObservation(Counter())
        frozen.update_running_mean = False
        return gymnasium.wrappers.NormalizeReward(frozen)

    assert only(exchanges_of(2, make)[1]).scores.tolist() == [1]
    assert not warned


def test_a_model_that_plays_without_its_normalizer_is_warned_of(warned):
    listed = [Plugin("gymnasium.wrappers:NormalizeObservation")]
    built_in = only(
        exchanges_of(1, lambda: gymnasium.wrappers.NormalizeObservation(Counter()), trains=False)[0]
    )
    configured = only(exchanges_of(1, Counter, wrappers=listed, trains=False)[0])
    raw = only(exchanges_of(1, Counter)[0])
    warned.clear()
    warn_of_missing_wrappers("gauge.onnx", built_in.spec, configured.spec)
    assert not warned
    warn_of_missing_wrappers("gauge.onnx", built_in.spec, raw.spec)
    assert re.match("gauge.onnx was trained under .*NormalizeObservation", warned[0])


@pytest.mark.filterwarnings("ignore:.*render")
@pytest.mark.parametrize(
    ("factory", "draws"),
    [
        (lambda: Counter(), False),
        (lambda render_mode: Counter(), False),
        (lambda: gymnasium.make("CartPole-v1"), True),
    ],
)
def test_filming_asks_for_a_picture_but_does_not_insist(factory, draws, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    environment = open_environment(EnvRecipe(settings=EnvSettings(), factory=factory, render=True))
    watch(environment, 1)
    assert (environment.render() is not None) == draws
    environment.close()
