"""Made-up experience, and learners that take it."""

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Chunks, Transitions
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.data.trajectories import Rows, Segments, Trajectories
from kerasrl.demos import DemoWriter
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.policy import Policy
from kerasrl.settings import behavior_from_dict

SPEC = BehaviorSpec((SensorSpec("place", (3,)),), ActionSpec(2, (2, 3)))
SMALL = {"hidden_units": 8, "num_layers": 1, "normalize": True}
SEED = tf.constant([1, 2])


def experience(spec=SPEC, *, around=0.0, choice=None, episodes=4, length=8, memory_size=0, seed=0):
    """Episodes whose vectors lie `around` a value. Each two of them are a team's."""
    rng, actions, count = np.random.default_rng(seed), spec.actions, episodes * (length + 1)
    chosen = rng.integers(actions.branches or 1, size=(count, len(actions.branches)))
    rows = Rows(
        observations=tuple(
            rng.integers(256, size=(count, *sensor.shape), dtype=np.uint8)
            if sensor.dtype == "uint8"
            else np.float32(rng.normal(around, 0.3, (count, *sensor.shape)))
            for sensor in spec.sensors
        ),
        action_masks=np.ones((count, actions.num_choices), bool),
        memory=np.zeros((count, memory_size), np.float32),
        continuous_actions=np.float32(rng.uniform(-1, 1, (count, actions.continuous_size))),
        discrete_actions=np.int32(chosen if choice is None else np.full_like(chosen, choice)),
        log_probs=np.full((count, actions.continuous_size + chosen.shape[1]), -1, np.float32),
        rewards=np.zeros(count, np.float32),
        group_rewards=np.zeros(count, np.float32),
        exchanges=np.arange(count) % (length + 1),
    )
    segments = Segments(
        lengths=np.full(episodes, length),
        terminated=np.ones(episodes, bool),
        truncated=np.zeros(episodes, bool),
        episodes=np.arange(episodes) + episodes * seed,
        groups=1 + (np.arange(episodes) + episodes * seed) // 2,
    )
    return Trajectories(rows, segments)


def with_rows(table, **columns):
    return Trajectories(attrs.evolve(table.rows, **columns), table.segments)


def write_demo(path, table, spec=SPEC):
    """The table's continuous actions count as being in the environment's units."""
    rows = table.rows
    actions = np.hstack([rows.continuous_actions, rows.discrete_actions])
    with DemoWriter(path, spec, behavior_name="Task") as demo:
        for first, final in zip(table.first_rows, table.final_rows, strict=True):
            demo.begin_episode(list(rows[first].observations), action_mask=_mask(rows, first))
            for row in range(first + 1, final + 1):
                seen, mask = list(rows[row].observations), _mask(rows, row)
                demo.add_step(actions[row - 1], seen, terminated=row == final, action_mask=mask)
    return str(path)


def _mask(rows, row):
    return rows.action_masks[row] if rows.action_masks.size else None


def transitions(table):
    chunks = Chunks.cut(table, 1)
    batch = Transitions.gather(table.rows, table.terminates, chunks.select(np.arange(len(chunks))))
    return tf.nest.map_structure(tf.constant, batch)


def make_setup(spec=SPEC, seed=1, **behavior):
    settings = behavior_from_dict({"network_settings": SMALL} | behavior)
    policy = Policy(spec, settings.network_settings, head=settings.algorithm.head, seed=seed)
    return LearnerSetup(policy=policy, settings=settings, rng=np.random.default_rng(seed))


def make_streams(signals, spec=SPEC, seed=1):
    setup = make_setup(spec, reward_signals=signals)
    streams = RewardStreams(
        setup.settings.reward_signals, setup.policy, setup.load_expert, setup.statistics, seed=seed
    )
    return streams, setup


def every_signal(demo_path, network=SMALL):
    return {
        "extrinsic": {},
        "gail": {
            "demo_path": demo_path,
            "use_actions": True,
            "use_vail": True,
            "network_settings": network,
        },
        "curiosity": {"normalize_rewards": True, "network_settings": network},
        "rnd": {"normalize_rewards": True, "network_settings": network},
    }


def values_of(variables):
    return {name: variable.numpy() for name, variable in variables.items()}


def changed(before, variables):
    return {name for name, now in values_of(variables).items() if (now != before[name]).any()}


def reported(setup):
    return setup.statistics.summarize("Task", 0, 0.0, True).scalars
