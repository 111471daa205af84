"""What PPO does while the game plays must give what it would have given with the game paused."""

import functools
import threading

import keras
import numpy as np
import pytest

from kerasrl.learners.ppo import critic
from kerasrl.learners.ppo.buffer import BufferSizeCheck, Minibatches, standardized
from kerasrl.learners.protocol import DemonstrationCache
from kerasrl.run.reports import CallbackWriter, Reports, Timers
from kerasrl.run.trainer import Trainer
from kerasrl.settings import RunSettings
from kerasrl.store.open_run import OpenRun
from kerasrl.system.background import Executor
from kerasrl.system.plugins import trust
from kerasrl.system.stopping import StopRequest
from tests.data.tables import SPEC, Segment, make_table
from tests.learners.bench import MEMORY, Bench, assert_close, behavior

SIZES = {"batch_size": 12, "buffer_size": 23, "num_epoch": 2}
CURIOUS = {
    "reward_signals": {"extrinsic": {}, "curiosity": {"network_settings": {"hidden_units": 4}}}
}


class LateExecutor(Executor):
    """The worst that a thread can do: no job starts until somebody waits for it."""

    def __init__(self):
        super().__init__("test")
        self._awaited = threading.Event()

    def submit(self, function, *args):
        return super().submit(lambda: self._awaited.wait(60) and function(*args))

    def wait(self):
        self._awaited.set()
        super().wait()
        self._awaited.clear()


def play(settings, group_sizes=(2, 2, 2, 2), **setup):
    """Two buffers of two tables each, whose episodes go on. Returns variables and metrics."""
    bench = Bench(settings, **setup)
    for index, size in enumerate(group_sizes):
        segments = [Segment(12 // size, episode=x, group=index + 1) for x in range(size)]
        table = make_table(segments, memory_size=bench.policy.memory_size, seed=index)
        bench.policy.preprocessor.update(table.rows.observations)
        bench.learner.store(table)
        bench.learner.learn(0)
    bench.setup.background.wait()
    assert bench.learner.updates == 2
    return bench.values(), bench.setup.statistics.summarize("", 0, 0.0, True).scalars


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainer_type", "network", "given"),
    [
        pytest.param("ppo", {"normalize": True}, {"other": CURIOUS}, id="curiosity"),
        pytest.param("ppo", {}, {"target_kl": 1e-6}, id="target_kl"),
        pytest.param("poca", {"normalize": True}, {}, id="poca"),
    ],
)
def test_late_steps_give_the_very_bits_of_steps_beside_the_actor(trainer_type, network, given):
    late = play(behavior(trainer_type, network, **SIZES, **given), background=LateExecutor())
    # A bound that is never reached changes no number, but has actor and critic step together.
    together = play(behavior(trainer_type, network, **SIZES, **given, max_grad_norm=1e30))
    np.testing.assert_equal(late[0], together[0])
    assert late[1] == pytest.approx(together[1], rel=1e-6)
    assert late[0]["optimizer/steps"] == (4 if "target_kl" in given else 8)


@pytest.mark.slow
def test_estimates_made_as_tables_arrive_are_the_buffers_also_when_a_group_grows(monkeypatch):
    settings = behavior("poca", MEMORY, **SIZES | {"batch_size": 24, "num_epoch": 1})
    sizes = (2, 2, 2, 4)
    whole = play(settings, sizes)
    monkeypatch.setattr(critic, "PORTION", 1)
    early = play(settings, sizes, background=LateExecutor())
    assert_close(early[1], whole[1], atol=1e-6)
    moments = [{k: v for k, v in x[0].items() if k.endswith("/m")} for x in (early, whole)]
    assert_close(*moments, atol=1e-6)


@functools.cache
def one_for_all(shape):
    return keras.layers.Dense(3)


def test_an_encoder_that_the_critic_shares_stands_still_while_the_game_plays():
    trust(f"{__name__}:one_for_all")
    network = {"encoders": {"vector": f"{__name__}:one_for_all"}}
    bench = Bench(behavior("ppo", network, **SIZES), background=LateExecutor())
    bench.learn(make_table([Segment(24)]))
    sent = bench.policy.get_weights()
    bench.setup.background.wait()
    np.testing.assert_equal(bench.policy.get_weights(), sent)


def test_the_critic_is_done_with_one_buffer_before_the_next_is_copied(monkeypatch):
    bench, events = Bench(behavior("ppo", **SIZES), background=LateExecutor()), []
    monkeypatch.setattr(BufferSizeCheck, "make_room_for_update", lambda _: events.append("copy"))
    bench.learner.store(make_table([Segment(24)]))
    bench.setup.background.submit(lambda: events.append("critic"))
    bench.learner.learn(0)
    bench.setup.background.wait()
    assert events == ["critic", "copy"]


def test_the_actor_gets_nan_only_where_the_critics_error_overflows():
    advantages = np.array([[1.0], [1e30], [-1.0]], np.float32)
    assert np.isnan(standardized(advantages, np.ones(3, bool))).tolist() == [False, True, False]


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_save_and_an_error_wait_for_the_critic_and_a_summary_is_held_for_it(monkeypatch):
    monkeypatch.setattr("kerasrl.run.trainer.Executor", lambda name: LateExecutor())
    trainer = Trainer(
        "A",
        SPEC,
        behavior("ppo", **SIZES),
        seed=1,
        learns=True,
        demonstrations=DemonstrationCache(),
        should_stop=lambda: False,
    )
    moment = trainer.variables["optimizer/critic/heads/extrinsic/bias/m"]

    def update():
        trainer.take_experience(make_table([Segment(24)]), trainer.updates)
        trainer.learn()

    update()
    assert (trainer.updates, moment.numpy()) == (1, 0)
    assert trainer.state().variables["optimizer/steps"].numpy() == 4
    assert moment.numpy() != 0

    trainer.summarize(24, 0.0)
    update()
    written = []
    for step in (48, 49):
        trainer.summarize(step, 0.0, written.append)
        trainer.statistics.add("Later", step)
    trainer.report_late_steps()
    assert written == []
    trainer.catch_up()
    first, second = (summary.scalars for summary in written)
    assert first.keys() >= {"Losses/Policy Loss", "Losses/Value Loss"}
    assert ("Later" in first, second) == (False, {"Later": 48})

    update()
    stop, settings = StopRequest(), RunSettings()
    callback = CallbackWriter(lambda summary: "Losses/Value Loss" in summary.scalars, stop)
    Reports(OpenRun(settings.checkpoint_settings), settings, Timers(), [callback]).summarize(
        trainer, 72
    )
    assert stop.is_set()  # A callback's summary is not held: the run would play on past it.

    monkeypatch.setattr(Minibatches, "gather_again", lambda *_, **__: 1 / 0)
    update()
    assert trainer.state().variables["optimizer/steps"].numpy() == 16
    with pytest.raises(ZeroDivisionError):
        trainer.raise_if_diverged()
