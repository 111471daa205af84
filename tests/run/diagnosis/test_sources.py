"""The checks that stand where recordings are read, and where Unity is served."""

import threading

import pytest

from kerasrl.demos import load_demonstrations
from kerasrl.demos.summary import summarize_demonstrations
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.run.diagnosis.findings import Findings
from kerasrl.settings import EnvSettings
from kerasrl.unity import checks
from kerasrl.unity.checks import SilenceWatch
from kerasrl.unity.environment import UnityEnvironment
from tests.demos.made_by_hand import record, write_demo
from tests.unity.support import Game, Recorder, agent, free_port, step, wait_until


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([[0] * 30], "all 30 steps hold [0]"),
        ([[0.5] * 30], "all 30 steps hold [0.5]"),
        ([[0] * 15, [0] * 15], "all 30 steps"),
        ([[0, 1] * 50, [0] * 100], "1.demo never vary"),
        ([[0] * 29 + [1]], None),
        ([[0] * 5], None),
        ([[1] * 100, [-1] * 100], None),
    ],
)
def test_a_recording_in_which_nobody_played(files, words, tmp_path, warned):
    for number, actions in enumerate(files):
        # Unity's first record of an episode holds zeros, whatever is played after it.
        records = [record(t, [action]) for t, action in enumerate([0, *actions])]
        write_demo(tmp_path / f"{number}.demo", records)

    idleness = load_demonstrations(str(tmp_path)).idleness
    summarize_demonstrations(str(tmp_path))

    assert words in idleness if words else idleness is None
    assert warned() == [idleness] * bool(words)


def tick(watch, times):
    for _ in range(times):
        watch.tick()


@pytest.mark.parametrize(("timeout", "ticks"), [(None, 15), (60, 15), (10, 5)])
def test_a_game_that_never_asks_is_named_before_it_is_given_up(timeout, ticks, warned):
    watch = SilenceWatch(lambda: True, timeout=timeout)
    tick(watch, ticks - 1)
    assert not warned()

    tick(watch, 100)
    assert ["Decision Requester" in text for text in warned()] == [True]


@pytest.mark.parametrize("is_awaited", [True, False])
def test_an_editor_that_stops_asking_is_named_once(is_awaited, warned):
    watch = SilenceWatch(lambda: is_awaited, timeout=None)
    for _ in range(2):
        watch.note_decision()
        tick(watch, 100)

    assert ["The run is waiting" in text for text in warned()] == [True] * is_awaited


def test_the_editor_is_told_while_it_is_waited_for_and_a_decision_withdraws_that(
    warned, monkeypatch
):
    monkeypatch.setattr(checks, "TICK_SECONDS", 0.001)
    monkeypatch.setattr(checks, "LATER_TICKS", -1)
    env = UnityEnvironment(EnvRecipe(settings=EnvSettings(base_port=free_port())))
    game = Game(env.port)
    playing = threading.Thread(target=env.run, args=[Recorder(1)])
    try:
        with Findings():
            playing.start()
            game.begin()
            wait_until(warned)
            game.send(step({"A?team=0": [agent(1)]}, announce=["A?team=0"])).add_done_callback(
                lambda _: None
            )
            playing.join()
    finally:
        env.interrupt()
        env.close()
        game.channel.close()

    assert ["no agent has asked" in text for text in warned()] == [True]
