import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from kerasrl.envs.protocol import Actions
from kerasrl.envs.spaces import describe_spaces
from kerasrl.envs.vector_batches import BatchConverter, read_masks, write_actions
from kerasrl.errors import ConfigError, EnvError
from kerasrl.settings import ConstantSampler, UniformSampler
from tests.envs.toys import Counter, exchanges_of, opened, watch

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
each_mode = pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED], ids=lambda mode: mode.value)


class Teller(gymnasium.Wrapper):
    """A Counter that allows only the choice (step % 3), and tells its step, also at a reset."""

    def __init__(self, env, mask_type=np.array):
        super().__init__(env)
        self.mask_type = mask_type

    def reset(self, **arguments):
        state, _ = self.env.reset(**arguments)
        return state.copy(), self.info(state)

    def step(self, action):
        assert action == 5 + self.unwrapped.state[1] % 3
        state, *results, _ = self.env.step(action)
        return state.copy(), *results, self.info(state)

    def info(self, state):
        return {"step": int(state[1]), "action_mask": self.mask_type(np.arange(3) == state[1] % 3)}


def counters(mode, log=None, **options):
    """Time is up for copy 0 after three steps, and copy 1 ends after two."""
    copies = [gymnasium.wrappers.TimeLimit(Counter(length, log), 3) for length in (9, 2)]
    makers = [lambda copy=copy: Teller(copy, **options) for copy in copies]
    return SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


class Changed(VectorWrapper):
    def __init__(self, env, change):
        super().__init__(env)
        self.change = change

    def step(self, actions):
        return self.change(*self.env.step(actions))


def only(exchange):
    (records,) = exchange.records.values()
    return records


def story(exchanges):
    """For each exchange, its ends and its waiting agents, as (id, episode, step, reward)."""
    told = []
    for records in map(only, exchanges):
        table = np.column_stack((records.agent_ids, *records.observations, records.rewards))
        rows = [tuple(row) for row in table.tolist()]
        how = ["cut" if is_cut else "end" for is_cut in records.truncated]
        told.append((dict(zip(how, rows, strict=False)), rows[records.num_ended :]))
    return told


def assert_masks_follow_the_steps(exchanges):
    for records in map(only, exchanges):
        steps = records.observations[0][records.num_ended :, 1:]
        assert (records.action_masks[records.num_ended :] == (steps == [0, 1, 2])).all()


OPENING = [({}, [(0, 1, 0, 0), (1, 1, 0, 0)]), ({}, [(0, 1, 1, 1), (1, 1, 1, 1)])]
RESET_AT_ONCE = [
    *OPENING,
    ({"end": (1, 1, 2, 2)}, [(0, 1, 2, 2), (1, 2, 0, 0)]),
    ({"cut": (0, 1, 3, 3)}, [(0, 2, 0, 0), (1, 2, 1, 1)]),
    ({"end": (1, 2, 2, 2)}, [(0, 2, 1, 1), (1, 3, 0, 0)]),
]
RESET_A_STEP_LATER = [
    *OPENING,
    ({"end": (1, 1, 2, 2)}, [(0, 1, 2, 2)]),
    ({"cut": (0, 1, 3, 3)}, [(1, 2, 0, 0)]),
    ({}, [(0, 2, 0, 0), (1, 2, 1, 1)]),
]


@each_mode
@pytest.mark.parametrize("mask_type", [np.array, list])
def test_no_step_crosses_a_reset_and_each_has_its_own_mask(mode, mask_type):
    exchanges = exchanges_of(5, lambda: counters(mode, mask_type=mask_type))
    assert story(exchanges) == (RESET_A_STEP_LATER if mode is NEXT else RESET_AT_ONCE)
    assert_masks_follow_the_steps(exchanges)


def test_final_observations_may_come_as_a_whole_batch():
    def as_ale_does(*results):
        info = results[-1]
        if "final_obs" in info:
            info["final_obs"] = np.array([[-1, -1] if x is None else x for x in info["final_obs"]])
        return results

    assert story(exchanges_of(5, lambda: Changed(counters(SAME), as_ale_does))) == RESET_AT_ONCE


def test_pay_for_the_step_that_resets_belongs_to_no_episode():
    def pay_always(observations, rewards, *others):
        return observations, np.where(rewards, rewards, 7), *others

    assert story(exchanges_of(5, lambda: Changed(counters(NEXT), pay_always))) == RESET_A_STEP_LATER


def test_all_copies_may_sit_out_together_and_a_reset_calls_them_back():
    with opened(lambda: SyncVectorEnv([lambda: Counter(1)])) as environment:
        before = watch(environment, 4)
        environment.reset()
        after = watch(environment, 2)
    assert story(before + after) == [
        part
        for episode in (1, 2, 3)
        for part in (({}, [(0, episode, 0, 0)]), ({"end": (0, episode, 1, 1)}, []))
    ]


@each_mode
def test_info_keys_count_each_step_once_and_no_reset(mode):
    exchanges = exchanges_of(4, lambda: counters(mode), info_keys=("step",))
    values = [sorted(each.value for each in exchange.statistics) for exchange in exchanges]
    assert values == [[], [1, 1], [2, 2], [3] if mode is NEXT else [1, 3]]


# Gymnasium's wrapper takes a reset of some copies for one of all, so it cannot count in DISABLED.
@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_info_keys_may_be_nested_and_count_once_for_each_episode(mode):
    def recorded():
        return gymnasium.wrappers.vector.RecordEpisodeStatistics(counters(mode))

    exchanges = exchanges_of(4, recorded, info_keys=("step:sum", "episode.l"))
    values = [sorted(each[:2] for each in exchange.statistics) for exchange in exchanges[2:]]
    assert values == [
        [("Info/episode.l", 2), ("Info/step (sum)", 1 + 2)],
        [("Info/episode.l", 3), ("Info/step (sum)", 1 + 2 + 3)],
    ]


@each_mode
def test_each_copy_of_each_worker_is_seeded_once_and_repeatably(mode):
    def seeds(seed, worker_id):
        log = []
        exchanges_of(5, lambda: counters(mode, log), seed=seed, worker_id=worker_id)
        assert {entry["seed"] for entry in log[2:]} == {None}
        return [entry["seed"] for entry in log[:2]]

    assert seeds(7, 0) == seeds(7, 0)
    assert len({*seeds(7, 0), *seeds(8, 0), *seeds(7, 1)}) == 6


@each_mode
def test_parameters_reach_every_episode_or_the_user_is_told(mode, warned):
    log = []
    with opened(lambda: counters(mode, log)) as environment:
        environment.set_parameters({"size": UniformSampler(min_value=4.0, max_value=4.0)})
        watch(environment, 4)
    given = {"environment_parameters": {"size": 4.0}}
    later = given if mode is DISABLED else None
    assert [entry["options"] for entry in log] == [given, given, later, later][: len(log)]
    assert ("resets its copies itself" in " ".join(warned)) == (mode is not DISABLED)


def test_a_reset_that_ignores_its_mask_is_reported(warned):
    class ResetsAll(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)

    exchanges_of(5, lambda: counters(DISABLED))
    assert not warned
    exchanges_of(3, lambda: ResetsAll(counters(DISABLED)))
    assert ["obey options['reset_mask']" in message for message in warned] == [True]


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_a_new_lesson_cuts_episodes_short_to_reach_copies_that_reset_themselves(mode, warned):
    log = []
    with opened(lambda: counters(mode, log)) as environment:
        watch(environment, 2)
        environment.set_parameters({"size": ConstantSampler(value=4.0)})
        (exchange,) = watch(environment, 1)
    ((ends, waiting),) = story([exchange])
    assert ends == {"end": (1, 1, 2, 2), "cut": (0, 1, 2, 2)}
    assert [(copy, step, reward) for copy, _, step, reward in waiting] == [(0, 0, 0), (1, 0, 0)]
    assert log[-1]["options"] == {"environment_parameters": {"size": 4.0}}
    assert not warned


def test_parameters_that_a_reset_refuses_are_explained():
    class Pool(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            raise ValueError(f"Unsupported reset options: {list(options)}")

    with opened(lambda: Pool(counters(NEXT))) as environment:
        environment.set_parameters({"size": ConstantSampler(value=4.0)})
        with pytest.raises(ConfigError, match="environment_parameters cannot reach"):
            watch(environment, 1)


class Clocks(gymnasium.vector.VectorEnv):
    """Two copies that show their step, and are reset in the step that ends them, unannounced."""

    num_envs = 2
    single_observation_space, single_action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, length, pay, **metadata):
        self.length, self.pay, self.metadata = length, pay, metadata

    def reset(self, **_):
        self.time = np.zeros(2)
        return self.time[:, None], {}

    def step(self, actions):
        self.time = (self.time + 1) % self.length
        return self.time[:, None], [self.pay] * 2, self.time == 0, [False] * 2, {}


class Walks(Clocks):
    """Unpaid steps of 0.01 from random places. `ending` says what an episode's last step shows."""

    def __init__(self, ending):
        super().__init__(3, pay=0)
        self.ending, self.rng = ending, np.random.default_rng(0)

    def reset(self, **_):
        self.time, self.places = 0, self.rng.random((2, 1))
        return self.places, {}

    def step(self, actions):
        self.time, self.places = self.time + 1, self.places + 0.01
        is_over = self.time == self.length
        if self.time > self.length or (is_over and self.ending == "the next start"):
            self.reset()
        shown = self.places * (not is_over or self.ending != "zeros")
        return shown, [0] * 2, [is_over] * 2, [False] * 2, {}


@pytest.mark.parametrize("ending", ["the last place", "zeros"])
def test_an_undeclared_reset_in_the_next_step_is_left_alone(ending):
    assert len(exchanges_of(400, lambda: Walks(ending))) == 400


@pytest.mark.parametrize(
    ("game", "sign"),
    [
        (Walks("the next start"), "changes the observation less"),
        (Clocks(3, pay=1), "paid a reward"),
        (Clocks(1, pay=0), "ended another"),
        (Clocks(3, pay=0), "moved on"),
        (Clocks(1, pay=0, autoreset_mode=NEXT), "again and again"),
    ],
)
def test_a_reset_in_the_same_step_is_found_out(game, sign):
    with pytest.raises(EnvError, match=f"{sign}.*SAME_STEP"):
        exchanges_of(200, lambda: game)


def test_a_true_end_needs_no_final_observation():
    last = only(exchanges_of(4, lambda: Clocks(3, pay=1, autoreset_mode=SAME))[-1])
    assert last.observations[0].tolist() == [[2], [2], [0], [0]]


@pytest.mark.parametrize(("mode", "expected"), [(NEXT, RESET_A_STEP_LATER), (SAME, RESET_AT_ONCE)])
def test_an_undeclared_mode_is_played_rightly_where_it_shows(mode, expected):
    environment = counters(mode)
    environment.metadata = {}
    assert story(exchanges_of(5, lambda: environment)) == expected


@each_mode
def test_scores_are_the_games_own_rewards_whatever_wraps_it(mode):
    def clipped():
        return gymnasium.wrappers.vector.ClipReward(counters(mode), max_reward=1)

    for plain, wrapped in zip(
        exchanges_of(5, lambda: counters(mode))[1:], exchanges_of(5, clipped)[1:], strict=True
    ):
        assert only(wrapped).scores.tolist() == only(plain).rewards.tolist()
        assert only(wrapped).rewards.tolist() == only(plain).rewards.clip(max=1).tolist()


class Atari(Clocks):
    """Like ALE's vector environment, it clips its rewards of 5 unless it is told not to."""

    __module__ = "ale_py.vector_env"

    def __init__(self, num_envs=2, reward_clipping=True):
        super().__init__(9, pay=1 if reward_clipping else 5, autoreset_mode=SAME)


@pytest.mark.filterwarnings("ignore:.*latest versioned")
@pytest.mark.parametrize("name", ["Arcade-v5", "Arcade"])
def test_atari_learns_from_clipped_rewards_and_scores_whole_ones(name, monkeypatch, warned):
    spec = gymnasium.envs.registration.EnvSpec("Arcade-v5", vector_entry_point="ale_py.a:Atari")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setitem(sys.modules, "ale_py.a", SimpleNamespace(Atari=Atari))
    step = only(exchanges_of(2, env_path=f"gym:{name}", vectorized=True, num_areas=2)[1])
    assert (step.rewards.tolist(), step.scores.tolist(), warned) == ([1, 1], [5, 5], [])

    exchanges_of(2, Atari)
    assert "reward_clipping=False" in warned[0]


def test_a_factory_that_fixes_its_own_count_is_played_as_it_is(warned):
    (exchange,) = exchanges_of(1, lambda: counters(NEXT), vectorized=True, num_areas=3)
    assert only(exchange).agent_ids.tolist() == [0, 1]
    assert "num_areas is 3, but the vector environment has 2 copies" in warned[0]


def test_the_vector_entry_point_is_used_only_when_asked():
    def first_states(**settings):
        exchanges = exchanges_of(1, env_path="gym:CartPole-v1", num_areas=3, **settings)
        return only(exchanges[0]).observations[0]

    asked = first_states(vectorized=True)
    assert asked.shape == (3, 4)
    assert (asked == first_states(vectorized=True)).all()
    assert (asked != first_states()).any()
    with pytest.raises(ConfigError, match="Acrobot-v1 has no vector entry point"):
        exchanges_of(1, env_path="gym:Acrobot-v1", vectorized=True)


def test_a_vectorized_factory_is_given_the_number_of_copies_and_a_seed_for_each_worker():
    calls = []

    def factory(num_envs, seed):
        calls.append((num_envs, seed))
        return SyncVectorEnv([Counter] * num_envs)

    for worker_id in (0, 0, 1):
        exchanges_of(1, factory, vectorized=True, num_areas=3, worker_id=worker_id)
    assert [count for count, _ in calls] == [3, 3, 3]
    assert calls[0] == calls[1] != calls[2]


@pytest.mark.parametrize(
    ("mode", "change", "complaint"),
    [
        (SAME, lambda *x: (*x[:4], {"action_mask": x[4]["action_mask"]}), "without its final"),
        (NEXT, lambda *x: (*x[:4], x[4] | {"final_obs": x[0]}), "as in same-step"),
        (NEXT, lambda *x: (x[0][:1], *x[1:]), "answered for 1 of its 2 copies"),
        (NEXT, lambda *x: (x[0][:, :1], *x[1:]), r"shape \(2, 1\), not \(2, 2\)"),
        (NEXT, lambda *x: (x[0], 1.0, *x[2:]), "rewards 1.0"),
    ],
)
def test_a_batch_that_cannot_be_read_rightly_is_refused(mode, change, complaint):
    with pytest.raises(EnvError, match=complaint):
        exchanges_of(4, lambda: Changed(counters(mode), change))


def test_a_vector_environment_that_describes_no_single_copy_is_refused():
    environment = counters(NEXT)
    del environment.single_observation_space
    with pytest.raises(EnvError, match="has no single_observation_space"):
        exchanges_of(1, lambda: environment)


def test_a_batch_of_dicts_becomes_sensors(warned):
    space = spaces.Dict(
        frames=spaces.Box(0, 255, (2, 8, 9), np.uint8),
        place=spaces.MultiDiscrete([2, 3], start=[1, -1]),
    )
    frames = np.zeros((2, 2, 8, 9), np.uint8)
    frames[1, 0, 3, 4] = 200
    batch = {"frames": frames, "place": np.array([[1, 1], [2, -1]])}
    converter = BatchConverter(describe_spaces(space, spaces.Discrete(2)).sensors)
    images, places = converter.read(batch, 2)
    assert (images.shape, np.argwhere(images).tolist()) == ((2, 8, 9, 2), [[1, 3, 4, 0]])
    assert places.tolist() == [[1, 0, 0, 0, 1], [0, 1, 1, 0, 0]]
    _, places = converter.read(batch | {"place": np.array([[1, 1], [3, 0]])}, 2)
    assert places.tolist() == [[1, 0, 0, 0, 1], [0, 0, 0, 1, 0]]
    assert "['place'] holds 3, outside 1 to 2" in warned[0]


class Asked(Counter):
    """Shows a dict with text in it, and gives its mask when it is asked."""

    observation_space = spaces.Dict(state=Counter.observation_space, mission=spaces.Text(2))

    def reset(self, **arguments):
        return {"state": super().reset(**arguments)[0].copy(), "mission": "go"}, {}

    def step(self, action):
        state, *results, _ = super().step(action)
        return {"state": state.copy(), "mission": "go"}, *results, {}

    def action_masks(self):
        return np.arange(3) == self.state[1] % 3


@each_mode
def test_copies_may_show_dicts_and_have_a_mask_method(mode):
    makers = [lambda: gymnasium.wrappers.TimeLimit(Asked(9), 3), lambda: Asked(2)]
    exchanges = exchanges_of(5, lambda: SyncVectorEnv(makers, autoreset_mode=mode))
    assert story(exchanges) == (RESET_A_STEP_LATER if mode is NEXT else RESET_AT_ONCE)
    assert_masks_follow_the_steps(exchanges)


def test_the_copies_mask_method_may_have_its_other_name():
    class AskedInSingular(Counter):
        action_mask = Asked.action_masks

    assert_masks_follow_the_steps(exchanges_of(3, lambda: SyncVectorEnv([AskedInSingular] * 2)))


def test_the_first_steps_are_held_against_the_space(warned):
    def negated(observations, *others):
        return -observations, *others

    exchanges_of(3, lambda: Changed(counters(NEXT), negated))
    assert ["Element [0] is -1, outside 0 to inf" in message for message in warned] == [True]


def test_nested_actions_and_their_masks_are_batches():
    space = spaces.Dict(
        gear=spaces.Discrete(2, start=1), push=spaces.Box(-9, 9, (2,)), turn=spaces.Discrete(3)
    )
    spec = describe_spaces(spaces.Discrete(2), space).actions
    chosen = Actions(np.float32([[1, 2], [3, 4]]), np.array([[0, 2], [1, 0]]))
    batch = {key: x.tolist() for key, x in write_actions(chosen, spec, space).items()}
    assert batch == {"gear": [1, 2], "push": [[1, 2], [3, 4]], "turn": [2, 0]}

    masks = {"gear": np.array([[0, 1], [0, 0], [0, 1]]), "turn": np.eye(3)}
    allowed = read_masks(masks, np.array([True, True, False]), spec)
    assert allowed.tolist() == [[0, 1, 1, 0, 0], [1, 1, 0, 1, 0], [1, 1, 1, 1, 1]]
