"""Tables of random experience, laid out as a test says."""

import attrs
import numpy as np
from hypothesis import strategies as st

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.data.trajectories import Rows, Segments, Trajectories

SPEC = BehaviorSpec((SensorSpec("vector", (3,)),), ActionSpec(2, (3, 2)))


@attrs.frozen
class Segment:
    length: int
    end: str = "horizon"  # or "terminated" or "truncated"
    episode: int | None = None  # None is an episode of its own
    group: int = 0
    began: int = 0  # the exchange of its first row
    pace: int = 1  # exchanges from one row to the next


ENDS = st.sampled_from(["horizon", "terminated", "truncated"])
SEGMENTS = st.lists(st.builds(Segment, st.integers(1, 9), ENDS), min_size=1, max_size=6)


@st.composite
def interleaved_tables(draw):
    """Lists of segments, one list for each table, of three agents whose episodes span tables."""
    episodes, tables = [0, 1, 2], []
    for _ in range(draw(st.integers(1, 4))):
        tables.append([])
        for agent in draw(st.lists(st.integers(0, 2), min_size=1, max_size=5)):
            end = draw(st.just("horizon") | ENDS)
            tables[-1].append(Segment(draw(st.integers(1, 7)), end, episodes[agent]))
            episodes[agent] += 3 * (end != "horizon")
    return tables


def make_table(segments, spec=SPEC, *, memory_size=0, seed=0):
    rng, actions = np.random.default_rng(seed), spec.actions
    count = sum(segment.length + 1 for segment in segments)
    is_step = np.concatenate(
        [np.arange(segment.length + 1) < segment.length for segment in segments]
    )

    def normal(*shape):
        return rng.standard_normal((count, *shape), np.float32)

    def observe(sensor):
        if sensor.dtype == "uint8":
            return rng.integers(256, size=(count, *sensor.shape), dtype=np.uint8)
        return normal(*sensor.shape)

    branches = np.array(actions.branches, int)
    rows = Rows(
        observations=tuple(map(observe, spec.sensors)),
        action_masks=np.ones((count, actions.num_choices), bool),
        memory=normal(memory_size),
        continuous_actions=np.tanh(normal(actions.continuous_size)),
        discrete_actions=(rng.random((count, len(branches))) * branches).astype(np.int32),
        log_probs=0.2 * normal(actions.continuous_size + len(branches)) - 1,
        rewards=normal() * is_step,
        group_rewards=normal() * is_step,
        exchanges=np.concatenate([x.began + x.pace * np.arange(x.length + 1) for x in segments]),
    )
    episodes = [1000 + i if x.episode is None else x.episode for i, x in enumerate(segments)]
    return Trajectories(
        rows,
        Segments(
            lengths=np.array([segment.length for segment in segments]),
            terminated=np.array([segment.end == "terminated" for segment in segments]),
            truncated=np.array([segment.end == "truncated" for segment in segments]),
            episodes=np.array(episodes),
            groups=np.array([segment.group for segment in segments]),
        ),
    )


def with_rows(segments):
    """Each segment with the range of its rows, the final one included."""
    start = 0
    for segment in segments:
        yield segment, range(start, start + segment.length + 1)
        start += segment.length + 1


def plain_advantages(segments, rewards, values, gamma, lambd, *, episodic=True):
    """By step's row: Σ (γλ)^k δ, as in Schulman et al. 2016, eq. 16."""
    advantages = {}
    for segment, rows in with_rows(segments):
        worth = [float(values[row]) for row in rows]
        if segment.end == "terminated" and episodic:
            worth[-1] = 0.0
        errors = [rewards[rows[t]] + gamma * worth[t + 1] - worth[t] for t in range(segment.length)]
        for t in range(segment.length):
            advantages[rows[t]] = sum((gamma * lambd) ** k * x for k, x in enumerate(errors[t:]))
    return advantages
