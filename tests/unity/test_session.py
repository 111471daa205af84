import socket
import threading

import numpy as np
import pytest

from kerasrl.data.specs import TeamKey
from kerasrl.errors import ConfigError, EditorStoppedError, EnvError
from kerasrl.unity import checks
from kerasrl.unity.wire.generated.unity_pb2 import CommandProto
from tests.player import wire
from tests.unity.support import (
    Game,
    Recorder,
    agent,
    greeting,
    listening_addresses,
    step,
    wait_until,
)

A, B = "A?team=0", "B?team=1"
FIRST = step({A: [agent(1)]}, announce=[A])
LATER = step({A: [agent(2)]})


def continuous(reply, name=A):
    actions = reply.unity_input.rl_input.agent_actions[name].value
    return [round(action.continuous_actions[0] * 1000) for action in actions]


def test_the_greeting_is_answered_before_any_run(editor):
    _, game = editor(seed=2**31 + 7, num_areas=3)
    start = game.send(greeting()).result().unity_input.rl_initialization_input
    assert (start.seed, start.num_areas, start.communication_version) == (7, 3, "1.5.0")
    assert start.capabilities.multiAgentGroups
    assert not start.capabilities.trainingAnalytics


def test_another_major_version_is_refused(editor):
    env, game = editor()
    assert game.send(greeting("2.0.0")).result().header.status == 400
    with pytest.raises(EnvError, match=r"version 2\.0\.0 .* 1\.5\.0"):
        env.run(Recorder(1))


def test_ends_come_first_and_actions_keep_the_order_of_the_waiting(editor):
    env, game = editor()
    infos = [
        agent(7, reward=0.5),
        agent(3, reward=1, done=True, truncated=True, group=2),
        agent(3, group=2),
        agent(3, reward=9, done=True),  # a second end
        agent(5, reward=-1, done=True),
    ]
    replies = game.begin(step({A: infos}, announce=[A]), LATER)
    env.run(recorder := Recorder(2))

    records = recorder.observed[0].records[TeamKey("A", 0)]
    assert records.num_ended == 2
    assert records.agent_ids.tolist() == [3, 5, 7, 3]
    assert records.rewards.tolist() == [1, -1, 0.5, 0]
    assert records.truncated.tolist() == [True, False]
    assert records.group_ids.tolist() == [2, 0, 0, 2]
    assert records.group_rewards.tolist() == [1, 0, 0, 1]
    assert records.observations[0].tolist() == [[3, 1], [5, -1], [7, 0.5], [3, 0]]
    assert recorder.observed[1].records[TeamKey("A", 0)].spec is records.spec
    assert replies[1].unity_input.rl_input.command == CommandProto.RESET
    assert continuous(replies[2]) == [7, 3]


def test_late_behaviors_empty_lists_and_exchanges_without_decisions(editor):
    env, game = editor()
    replies = game.begin(
        step({A: [agent(1)], B: []}, announce=[A]),
        step({A: [agent(1, done=True)]}),
        step({B: [agent(4), agent(6)], A: [agent(1)]}, announce=[B]),
        LATER,
    )
    env.run(recorder := Recorder(4))
    teams = [list(exchange.records) for exchange in recorder.observed]
    assert teams[:3] == [[("A", 0)], [("A", 0)], [("A", 0), ("B", 1)]]
    assert replies[3].unity_input.HasField("rl_input")
    assert not replies[3].unity_input.rl_input.agent_actions
    assert (continuous(replies[4]), continuous(replies[4], B)) == ([1], [4, 6])


def test_the_next_run_decides_the_paused_exchange_without_observing_it_again(editor):
    env, game = editor()
    replies = game.begin(FIRST, LATER)
    env.run(first := Recorder(1))
    assert (len(replies), first.decided) == (2, [])
    env.run(second := Recorder(1))
    assert len(second.observed) == len(second.decided) == 1
    assert second.decided[0] is first.observed[0]


def test_a_reset_drops_the_paused_exchange(editor):
    env, game = editor()
    replies = game.begin(FIRST, LATER)
    env.run(Recorder(1))
    env.reset()
    env.run(recorder := Recorder(1))
    assert recorder.decided == []
    assert replies[2].unity_input.rl_input.command == CommandProto.RESET


def test_a_behavior_announced_in_a_dropped_exchange_is_kept(editor):
    env, game = editor()
    replies = game.begin(FIRST)
    env.run(Recorder(1))
    threading.Thread(target=lambda: (wait_until(lambda: replies[2:]), env.interrupt())).start()
    env.run(Recorder(9))
    env.reset()
    later = []
    game.send(step({B: [agent(4)]}, announce=[B])).add_done_callback(
        lambda _: later.append(game.send(step({B: [agent(5)]})))
    )
    env.run(recorder := Recorder(1))
    assert recorder.observed[0].records[TeamKey("B", 1)].agent_ids.tolist() == [5]


def test_an_interrupt_ends_one_run_only_even_if_it_comes_early(editor):
    env, game = editor()
    env.interrupt()
    env.run(Recorder(1))
    game.begin(FIRST)
    env.run(recorder := Recorder(1))
    assert len(recorder.observed) == 1


def test_the_editor_never_times_out(editor):
    env, game = editor(timeout_wait=0.01)
    threading.Timer(0.3, game.begin, [FIRST]).start()
    env.run(recorder := Recorder(1))
    assert len(recorder.observed) == 1


@pytest.mark.parametrize("says_goodbye", [True, False])
def test_stopping_play_is_reported_and_the_port_serves_again(editor, says_goodbye):
    env, game = editor()
    game.begin(FIRST, *([wire.message(None, status=400)] if says_goodbye else []))
    env.run(Recorder(1))
    if not says_goodbye:
        game.channel.close()
    with pytest.raises(EditorStoppedError):
        env.run(Recorder(1))
    env.close()
    env, game = editor(base_port=env.port)
    game.begin(FIRST)
    env.run(Recorder(1))


def test_closing_tells_the_pending_call_to_quit(editor):
    env, game = editor()
    replies = game.begin(FIRST)
    env.run(Recorder(1))
    env.close()
    wait_until(lambda: replies[2:])
    assert replies[2].header.status == 400


def test_the_controllers_exception_reaches_the_caller(editor):
    env, game = editor()
    game.begin(FIRST)
    recorder = Recorder(9)
    recorder.decide = lambda exchange: 1 / 0
    with pytest.raises(ZeroDivisionError):
        env.run(recorder)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (b"\xff\xff", "not one of Unity's"),
        (step({B: [agent(1)]}), "without ever describing"),
        (step({A: [agent(1, sees=[1, 2, 3])]}), "'A'.*eye"),
        (step({}, side_channel=b"torn"), "damaged at byte 0 of 4"),
    ],
    ids=["garbage", "unannounced", "resized", "torn"],
)
def test_a_game_that_breaks_the_protocol_gets_a_message(editor, request_, message):
    env, game = editor()
    game.begin(FIRST, request_)
    with pytest.raises(EnvError, match=message):
        env.run(Recorder(9))


def test_strangers_do_not_disturb_the_run(editor, cleanup, caplog):
    env, game = editor()
    stranger = Game(env.port)
    cleanup.callback(stranger.channel.close)

    def intrude(requests):
        for noise in (b"", b"GET / HTTP/1.1\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\xff" * 3):
            cleanup.enter_context(socket.create_connection(("127.0.0.1", env.port))).sendall(noise)
        for request in requests:
            assert stranger.send(request).result().header.status == 400

    intrude([b"\xff", b"", FIRST])
    replies = game.begin(FIRST, LATER)
    env.run(Recorder(1))
    intrude([b"\xff", greeting(), greeting(), LATER, wire.message(None, status=400)])
    stranger.channel.close()
    env.run(Recorder(1))
    assert continuous(replies[2]) == [1]
    assert caplog.text.count("second game") == 1


def test_a_taken_port_names_the_flag(editor):
    env, _ = editor()
    with pytest.raises(EnvError, match=f"Port {env.port} is taken.*--base-port"):
        editor(base_port=env.port)


def test_only_loopback_is_bound_and_a_wrong_address_names_the_flag(editor):
    env, _ = editor()
    assert listening_addresses(env.port) - {"::1"} == {"127.0.0.1"}
    with pytest.raises(ConfigError, match="--bind"):
        editor(bind="a" * 64)  # too long to be a host name, so nothing is looked up


@pytest.mark.parametrize(
    ("pattern", "brightness", "warnings"),
    [
        (np.eye(4), [9, 9, 9, 9], 1),
        (np.eye(4), [9, 9, 10, 10], 0),
        (np.ones((4, 4)), [0, 9, 9, 0], 1),
    ],
    ids=["still", "moving", "blank"],
)
def test_a_still_camera_warns_once(editor, monkeypatch, caplog, pattern, brightness, warnings):
    monkeypatch.setattr(checks, "STILL_EXCHANGES", 3)
    env, game = editor()
    pictures = [np.dstack([pattern * value] * 3).astype(np.uint8) for value in brightness]
    game.begin(*[step({A: [agent(1, sees=picture)]}, announce=[A]) for picture in pictures])
    env.run(Recorder(4))
    assert sum("--no-graphics" in message for message in caplog.messages) == warnings


def test_postponed_work_follows_the_reply_and_its_error_ends_the_run(editor):
    class Failing(Recorder):
        def catch_up(self):
            if self.decided:
                raise ZeroDivisionError

    env, game = editor()
    replies = game.begin(FIRST)
    with pytest.raises(ZeroDivisionError):
        env.run(Failing(2))
    wait_until(lambda: len(replies) == 3)
    assert continuous(replies[2]) == [1]
