import attrs
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.batches import Chunks
from kerasrl.data.returns import EpisodeCarry
from kerasrl.data.specs import BehaviorSpec
from kerasrl.learners.ppo.poca import TeamValues
from kerasrl.networks.critics import TeamCritic
from tests.data.tables import SPEC, Segment, make_table
from tests.learners.bench import MEMORY, Bench, assert_close, behavior, make_setup, make_streams
from tests.networks.examples import CAMERA, ENTITIES, VECTOR, randomize

TRIO = [Segment(4, group=1)] * 3


class Judge:
    """A team's critic with weights that matter, and γ = λ = 0.5."""

    def __init__(self, network):
        self.setup = make_setup(behavior("poca", network, gamma=0.5))
        self.critic = TeamValues(self.setup, make_streams(self.setup), lambd=0.5)
        randomize(self.critic.network)

    def assess(self, table, carry=None):
        """[R] returns, [R] baselines, and the whole assessment."""
        chunks = Chunks.cut(table, self.setup.sequence_length)
        carry = carry or EpisodeCarry(self.critic.memory_size)
        assessment = self.critic.assess(
            table, self.critic.estimate(table, carry), lambda _, x: x[:, np.newaxis]
        )
        at = chunks.select(np.arange(len(chunks)))
        returns = np.zeros(len(table.rows))
        returns[at.rows] = assessment.gather_targets(at).returns[:, 0]
        return (
            returns * table.is_step,
            (returns - assessment.advantages[:, 0]) * table.is_step,
            assessment,
        )

    def by_hand(self, rows, row, mates):
        """V and Q of one agent with these teammates and no padding."""
        first, second = rows.discrete_actions[mates].T
        actions = np.hstack([rows.continuous_actions[mates], np.eye(3)[first], np.eye(2)[second]])
        value, baseline, _ = self.critic.network(
            [tf.constant(rows.observations[0][[row]])],
            [tf.constant(rows.observations[0][mates])],
            tf.constant(actions[np.newaxis], tf.float32),
            tf.ones([1, len(mates)]),
            tf.zeros([1, 0]),
        )
        return value.numpy().item(), baseline.numpy().item()


@pytest.fixture(scope="module")
def recurrent():
    return Judge(MEMORY)


def test_the_critic_is_unchanged_by_the_order_of_teammates(recurrent):
    table = make_table(TRIO)
    order = np.r_[0:5, 10:15, 5:10]
    returns, baselines, _ = recurrent.assess(table)
    swapped = recurrent.assess(attrs.evolve(table, rows=table.rows[order]))
    np.testing.assert_allclose(swapped[:2], [returns[order], baselines[order]], atol=1e-5)


@pytest.mark.parametrize("column", ["continuous_actions", "discrete_actions"])
def test_the_baseline_sees_every_action_but_the_agents_own(recurrent, column):
    table = make_table(TRIO)
    getattr(table.rows, column)[:5] = 0
    returns, baselines, _ = recurrent.assess(table)
    getattr(table.rows, column)[:5] = 1
    new_returns, new_baselines, _ = recurrent.assess(table)
    np.testing.assert_allclose(new_returns, returns, atol=1e-6)
    assert (abs(new_baselines - baselines) > 1e-6).tolist() == [0] * 5 + [1, 1, 1, 1, 0] * 2


def test_both_memories_go_on_from_one_table_to_the_next(recurrent):
    table, carry = make_table(TRIO), EpisodeCarry(recurrent.critic.memory_size)
    halves = attrs.evolve(table.segments, lengths=np.array([2, 2, 2]))
    early, late = (np.add.outer([0, 5, 10], part).ravel() for part in ([0, 1, 2], [2, 3, 4]))
    recurrent.assess(attrs.evolve(table, rows=table.rows[early], segments=halves), carry)
    found = recurrent.assess(attrs.evolve(table, rows=table.rows[late], segments=halves), carry)
    returns, baselines, _ = recurrent.assess(table)
    np.testing.assert_allclose(found[:2], [returns[late], baselines[late]], atol=1e-5)


def test_an_agent_that_dies_earns_its_teams_later_reward_and_the_losses_follow():
    # Rows 0 and 1 are of one who dies at once, 2 to 4 of the survivor, 5 and 6 of a stranger.
    table = make_table(
        [Segment(1, "terminated", group=1), Segment(2, group=1), Segment(1, "terminated")]
    )
    rows, tracker = table.rows, Judge({})
    rows.rewards[:] = [-1, 0, 2, 3, 0, 7, 0]
    rows.group_rewards[:] = [0, 0, 10, 20, 0, 0, 0]

    returns, baselines, assessment = tracker.assess(table)

    mates = {0: [2], 2: [0], 3: [], 5: [], 4: []}
    v, q = np.transpose([tracker.by_hand(rows, row, mates[row]) for row in mates])
    later = 3 + 20 + 0.5 * v[4]
    shared = -1 + 2 + 10 + 0.5 * (0.5 * v[2] + 0.5 * later)
    expected = np.array([shared, shared, later, 7])
    np.testing.assert_allclose(returns[table.is_step], expected, atol=1e-5)
    np.testing.assert_allclose(baselines[table.is_step], q[:4], atol=1e-5)
    assert assessment.metrics["Policy/Extrinsic Baseline Estimate"] == pytest.approx(
        q[:4].mean(), abs=1e-5
    )

    # Had the baselines since risen by 1, toward returns far above, only ε of that would count.
    at = Chunks.cut(table, 1).select(np.arange(4))
    targets = assessment.gather_targets(at)
    assert targets.teammates.arrays.present.shape == (4, 1)
    targets = targets._replace(old_baselines=targets.old_baselines - 1)
    seen = [tf.constant(rows.observations[0][at.rows])]
    loss, metrics = tracker.critic.loss(
        tf.nest.map_structure(tf.constant, targets), seen, None, at.valid, 0.2, list
    )
    value_loss, baseline_loss = (
        np.mean((expected - v[:4]) ** 2),
        np.mean((expected - q[:4] + 0.8) ** 2),
    )
    assert_close(metrics, {"Losses/Value Loss": value_loss, "Losses/Baseline Loss": baseline_loss})
    assert loss.numpy() == pytest.approx(value_loss + 0.5 * baseline_loss)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sensors", "network"),
    [
        pytest.param((VECTOR,), MEMORY | {"normalize": True}, id="XLA, with memory"),
        pytest.param((CAMERA, ENTITIES), {}, id="no XLA, with a camera and entities"),
    ],
)
def test_compiled_updates_equal_eager_ones_alone_and_in_groups_from_one_trace(
    sensors, network, monkeypatch
):
    traces, call = [], TeamCritic.call

    def counted(self, *args, **kwargs):
        traces.append(not tf.executing_eagerly())
        return call(self, *args, **kwargs)

    spec = BehaviorSpec(sensors, SPEC.actions)
    settings = behavior("poca", network, batch_size=6, buffer_size=8, num_epoch=1)
    compiled, eager = Bench(settings, spec, compiled=True), Bench(settings, spec)
    monkeypatch.setattr(TeamCritic, "call", counted)
    counts = []
    for segments in (
        [Segment(5, "terminated"), Segment(4)],
        [Segment(2, "terminated", group=1), *TRIO],
    ):
        table = make_table(segments, spec, memory_size=compiled.policy.memory_size)
        assert_close(compiled.learn(table), eager.learn(table), atol=1e-4)
        counts.append(sum(traces))
    assert counts[0] == counts[1] > 0
    assert_close(compiled.moments("optimizer"), eager.moments("optimizer"), atol=1e-4)
    assert compiled.learner.optimizers[0].take_skips() == (0, 0)
    assert compiled.values()["team_critic/largest_group"] == 4
