from math import log, pi

import attrs
import numpy as np
import pytest

from kerasrl.data.game_change import GameChange
from kerasrl.data.specs import ActionSpec, BehaviorSpec
from tests.data.tables import Segment, make_table
from tests.learners.bench import (
    MEMORY,
    ONE_UNIT,
    PLACE,
    Bench,
    assert_close,
    behavior,
    set_layer,
    spoil_padding,
)

SEGMENTS = [Segment(5, "terminated"), Segment(4, "truncated"), Segment(7)]
TABLE = make_table(SEGMENTS)
ONE_STEP = {"batch_size": 16, "buffer_size": 15, "num_epoch": 1}


def steps_taken(bench):
    return bench.learner.optimizers[0].steps.numpy()


@pytest.mark.parametrize("options", [{}, {"joint_ratio": True}, {"shared_critic": True}], ids=str)
def test_one_step_by_hand(options):
    spec = BehaviorSpec((PLACE,), ActionSpec(1, (2,)))
    given = {"beta": 0.3, "lambd": 0.8, "batch_size": 2, "buffer_size": 1, "num_epoch": 1}
    bench = Bench(behavior("ppo", ONE_UNIT, gamma=0.5, **given, **options), spec)
    # Each hidden unit is 1 everywhere. So μ = 0, σ = 1, the chances are ¼ and ¾, and V = 2.
    set_layer(bench.policy.body.hidden[0], 0, 1)
    set_layer(bench.policy.head.mean, 1, -1)
    set_layer(bench.policy.head.choices, 0, np.log([1, 3]))
    bench.variables["critic/heads/extrinsic/kernel"].assign([[2]])
    is_shared = "shared_critic" in options
    if not is_shared:
        bench.variables["critic/body/dense_0/kernel"].assign([[0]])
        bench.variables["critic/body/dense_0/bias"].assign([1])
    table = make_table([Segment(2, "terminated")], spec)
    rows, peak = table.rows, -log(2 * pi) / 2
    rows.rewards[:2], rows.group_rewards[:2] = [4, 1], [0.4, 0]
    rows.continuous_actions[:2, 0], rows.discrete_actions[:2, 0] = [0.5, 2], [0, 1]
    log_probs = [[peak - 0.5**2 / 2, log(1 / 4)], [peak - 2**2 / 2, log(3 / 4)]]
    rows.log_probs[:2] = log_probs - np.log([[1.1, 1.5], [0.7, 1.4]])  # The ratios.

    metrics = bench.learn(table)

    # The advantages are 4.4 + 0.5 · 2 − 2 + 0.5 · 0.8 · −1 = 3 and 1 − 2 = −1, or ±1 once
    # standardized. A log-probability has the slopes z in μ, z² − 1 in log σ, and −¼ in the logit
    # of the choice that the second step did not make.
    if "joint_ratio" in options:  # 1.65 is clipped, and 0.98 is not.
        gain, clipped, kl = (1.2 - 0.98) / 2, 1 / 2, (0.65 - 0.02 - log(1.65 * 0.98)) / 2
        by_mean, by_log_std, by_logit = 0.98 / 2 * np.array([2, 3, -1 / 4])
    else:  # 1.5 and 0.7 are clipped. 1.4 has moved the wrong way, and pays in full.
        gain, clipped, kl = (1.1 + 1.2 - 0.8 - 1.4) / 4, 3 / 4, (0.7 - log(1.65 * 0.98)) / 2
        by_mean, by_log_std, by_logit = -1.1 / 4 * 0.5, -1.1 / 4 * -0.75, 1.4 / 4 * -1 / 4
    by_logit -= 0.3 * 1 / 4 * 3 / 4 * log(3)  # The entropy's slope.
    assert_close(
        metrics,
        {
            "Losses/Policy Loss": gain,
            "Losses/Value Loss": (3**2 + 1**2) / 2,
            "Policy/Approx KL": kl,
            "Policy/Clip Fraction": clipped,
            "Policy/Explained Variance": 0,
            "Policy/Extrinsic Value Estimate": 2,
            "Policy/Learning Rate": 3e-4,
            "Policy/Epsilon": 0.2,
            "Policy/Beta": 0.3,
        },
    )
    # Half of the value loss has the slope (−3 + 1) / 2 in V, and twice that in V's hidden unit.
    bench.assert_first_gradients(
        {
            "optimizer/policy/head/mean/bias": by_mean,
            "optimizer/policy/head/log_std": by_log_std - 0.3,
            "optimizer/policy/head/choices/bias": [by_logit, -by_logit],
            "optimizer/policy/body/dense_0/bias": by_mean - 2 * is_shared,
            "optimizer/critic/heads/extrinsic/bias": -1,
        }
        | ({} if is_shared else {"optimizer/critic/body/dense_0/bias": -2})
    )


def test_an_update_waits_for_more_than_a_buffer_and_uses_whole_minibatches_of_it():
    batches = []
    settings = behavior("ppo", batch_size=5, buffer_size=16, num_epoch=3)
    bench = Bench(settings, intercept=batches.append)
    for _ in range(2):
        assert bench.learner.steps_wanted() == 17
        bench.learn(TABLE)
        assert (bench.learner.steps_wanted(), len(batches)) == (1, 0)
        bench.learn(make_table([Segment(6)]))
        assert len(batches) == 2 * 3 * (22 // 5)  # The actor's, and then the critic's.
        batches.clear()
    assert bench.learner.updates == 2


def test_linear_schedules_head_for_their_own_ends():
    given = {"learning_rate": 0.004, "epsilon": 0.5, "beta": 0.04}
    bench = Bench(behavior("ppo", other={"max_steps": 400}, **given, **ONE_STEP))
    metrics = bench.learn(TABLE, step=300)
    found = [metrics[f"Policy/{name}"] for name in ("Learning Rate", "Epsilon", "Beta")]
    assert found == pytest.approx([0.001, 0.1 + 0.4 / 4, 0.01 + 0.75e-5])


def test_max_grad_norm_bounds_the_gradient_of_actor_and_critic_together():
    free, bounded = (Bench(behavior("ppo", max_grad_norm=x, **ONE_STEP)) for x in (None, 0.05))
    free.learn(TABLE)
    bounded.learn(TABLE)
    gradients = free.first_gradients("optimizer")
    norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))
    assert norm > 0.5
    expected = {name: gradient * 0.05 / norm for name, gradient in gradients.items()}
    assert_close(bounded.first_gradients("optimizer"), expected, atol=1e-7)


@pytest.mark.parametrize(("target_kl", "epochs"), [(1e-3, 1), (1e3, 3)])
def test_target_kl_ends_an_update_after_the_epoch_that_exceeds_it(target_kl, epochs):
    bench = Bench(behavior("ppo", batch_size=8, buffer_size=15, num_epoch=3, target_kl=target_kl))
    assert 1e-3 < bench.learn(TABLE)["Policy/Approx KL"] < 1e3
    assert steps_taken(bench) == 2 * epochs


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("old_log_prob", [np.nan, -1e3], ids=["NaN", "infinite"])
def test_a_kl_that_is_not_finite_exceeds_any_target(old_log_prob):
    settings = behavior("ppo", batch_size=8, buffer_size=15, num_epoch=3, target_kl=1e3)
    bench = Bench(settings, compiled=True)
    table = make_table(SEGMENTS)
    table.rows.log_probs[:] = old_log_prob
    bench.learn(table)
    skipped, _ = bench.learner.optimizers[0].take_skips()
    assert steps_taken(bench) + skipped == 2


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
@pytest.mark.parametrize("target_kl", [None, 0.1])
def test_zero_epochs_use_up_the_buffer_and_take_no_step(target_kl):
    settings = behavior("ppo", batch_size=8, buffer_size=15, num_epoch=0, target_kl=target_kl)
    bench = Bench(settings, compiled=True)
    bench.learn(TABLE)
    assert (bench.learner.updates, steps_taken(bench)) == (1, 0)


def test_scale_rewards_divides_by_the_deviation_of_the_discounted_sums():
    rewards, sums = 100 * TABLE.rows.rewards, []
    for first, segment in zip(TABLE.first_rows, SEGMENTS, strict=True):
        own = rewards[first : first + segment.length]
        sums += [own[: t + 1] @ 0.9 ** np.arange(t, -1, -1) for t in range(segment.length)]

    def learn(rewards, **options):
        rows = attrs.evolve(TABLE.rows, rewards=rewards, group_rewards=0 * rewards)
        return Bench(behavior("ppo", **options, **ONE_STEP)).learn(attrs.evolve(TABLE, rows=rows))

    assert_close(learn(rewards, scale_rewards=True), learn(rewards / np.float32(np.std(sums))))


@pytest.mark.slow
@pytest.mark.parametrize("trainer_type", ["ppo", "poca", "sac"])
def test_garbage_in_padding_changes_no_metric_and_no_gradient(trainer_type):
    table = make_table([Segment(4, "terminated", group=1), Segment(5, group=1)], memory_size=4)
    sizes = {"batch_size": 12, "buffer_size": 11, "num_epoch": 1}
    if trainer_type == "sac":
        sizes = {"batch_size": 9, "steps_per_update": 8}
    settings = behavior(trainer_type, MEMORY, **sizes)
    clean, spoiled = Bench(settings), Bench(settings, intercept=spoil_padding)
    assert_close(spoiled.learn(table), clean.learn(table), atol=0)
    assert_close(spoiled.values(), clean.values(), atol=0)
    assert steps_taken(clean) == 1


@pytest.mark.parametrize(("new_steps", "wanted"), [(5, 16), (9, 7)])
def test_a_changed_game_empties_a_buffer_that_holds_steps_of_the_old_one(
    new_steps, wanted, monkeypatch
):
    monkeypatch.setattr("kerasrl.learners.ppo.critic.PORTION", 1)
    bench = Bench(behavior("ppo", **ONE_STEP))
    bench.learn(make_table(SEGMENTS[:2]))

    bench.learner.adapt(GameChange(rewards_changed=True, new_steps=new_steps))

    assert bench.learner.steps_wanted() == wanted
    bench.learn(make_table([Segment(wanted, episode=9)]))
    assert bench.learner.updates == 1
