import contextlib
import itertools
import struct
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasrl import MessageReader, MessageWriter
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import ConfigError, EnvError, UserCodeError
from kerasrl.settings import (
    ConstantSampler,
    EnvSettings,
    GaussianSampler,
    MultiRangeUniformSampler,
    Plugin,
    UniformSampler,
)
from kerasrl.system.statistics import Aggregation
from kerasrl.unity.side_channels import SideChannels, split_frames
from tests.unity.support import Recorder, frame, step

ENGINE = "e951342c-4f7e-11ea-b238-784f4387d1f7"
PARAMETERS = "534c891e-810f-11ea-a9d0-822485860400"
STATISTICS = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"
OURS = "621f0a70-4f87-11ea-a6bf-784f4387d1f8"


class Echo:
    channel_id = uuid.UUID(OURS)

    def __init__(self, worker_id, factor=1):
        self.factor = factor
        self.waiting = [MessageWriter().write_int(worker_id)]

    def receive(self, message):
        self.waiting.append(struct.pack("<i", self.factor // MessageReader(message).read_int()))

    def outgoing(self):
        while self.waiting:
            yield self.waiting.pop(0)


ECHO = Plugin(import_path=f"{__name__}:Echo", options={"factor": 12})


def channels(*plugins):
    settings = EnvSettings(side_channels=plugins)
    return SideChannels(EnvRecipe(settings=settings))


def sent(reply):
    return reply.unity_input.rl_input.side_channel


def test_the_first_reset_carries_the_engine_settings_the_parameters_and_nothing_else(editor):
    env, game = editor()
    replies = game.begin(step({}))
    env.set_parameters(
        {
            "c": ConstantSampler(value=2.5),
            "u": UniformSampler(seed=7, min_value=1, max_value=2),
            "g": GaussianSampler(seed=8, mean=3, st_dev=4),
            "m": MultiRangeUniformSampler(seed=9, intervals=((1, 2), (5, 6))),
        }
    )
    env.run(Recorder(1))
    assert sent(replies[1])[:16].hex() == "2c3451e97e4fea11b238784f4387d1f7"
    assert sent(replies[1]) == b"".join(
        [
            frame(ENGINE, struct.pack("<iii", 0, 84, 84)),
            frame(ENGINE, struct.pack("<ii", 1, 5)),
            frame(ENGINE, struct.pack("<if", 2, 20)),
            frame(ENGINE, struct.pack("<ii", 3, -1)),
            frame(ENGINE, struct.pack("<ii", 4, 60)),
            frame(PARAMETERS, struct.pack("<icif", 1, b"c", 0, 2.5)),
            frame(PARAMETERS, struct.pack("<ic3i2f", 1, b"u", 1, 7, 0, 1, 2)),
            frame(PARAMETERS, struct.pack("<ic3i2f", 1, b"g", 1, 8, 1, 3, 4)),
            frame(PARAMETERS, struct.pack("<ic4i4f", 1, b"m", 1, 9, 2, 4, 1, 2, 5, 6)),
        ]
    )


def test_parameters_are_sent_again_only_when_they_change_or_with_a_reset(editor):
    env, game = editor()
    replies = game.begin(*[step({})] * 4)
    for value, resets in [(1, False), (1, False), (2, False), (2, True)]:
        env.set_parameters({"c": ConstantSampler(value=value)})
        if resets:
            env.reset()
        env.run(Recorder(1))
    two = frame(PARAMETERS, struct.pack("<icif", 1, b"c", 0, 2))
    assert [sent(reply) for reply in replies[2:]] == [b"", two, two]


def test_statistics_keep_their_kind_and_an_unknown_kind_is_a_mean():
    messages = [struct.pack("<i3sfi", 3, b"a/b", 0.5, kind) for kind in range(5)]
    data = b"".join(frame(STATISTICS, message) for message in messages)
    statistics = channels().receive(data)
    assert statistics == [("a/b", 0.5, Aggregation(kind)) for kind in (0, 1, 2, 3, 0)]


def test_a_users_channel_talks_with_the_game(editor):
    env, game = editor(side_channels=(ECHO,), worker_id=2)
    replies = game.begin(step({}, side_channel=frame(OURS, struct.pack("<i", 4))), step({}))
    env.run(Recorder(2))
    assert sent(replies[1]).endswith(frame(OURS, struct.pack("<i", 2)))
    assert sent(replies[2]) == frame(OURS, struct.pack("<i", 3))


def test_an_error_in_a_users_channel_shows_its_traceback():
    with pytest.raises(UserCodeError, match=r"(?s)Echo.*in receive.*ZeroDivisionError"):
        channels(ECHO).receive(frame(OURS, bytes(4)))


def test_a_wrong_or_repeated_channel_is_refused():
    with pytest.raises(ConfigError, match="is no side channel"):
        channels(Plugin(import_path="argparse:Namespace"))
    with pytest.raises(ConfigError, match="in use"):
        channels(ECHO, ECHO)


def test_an_unknown_channel_warns_once(caplog):
    channels().receive(frame(OURS, b"x") * 3)
    assert caplog.text.count(OURS) == 1


def test_values_have_unitys_layout_and_read_back():
    writer = MessageWriter().write_bool(True).write_int(-2).write_string("hi")
    message = bytes(writer.write_floats([0.5, 1e300]))
    assert message == struct.pack("<?ii2si2f", True, -2, 2, b"hi", 2, 0.5, float("inf"))
    reader = MessageReader(message)
    values = reader.read_bool(), reader.read_int(), reader.read_string(), reader.read_floats()
    assert values == (True, -2, "hi", [0.5, float("inf")])
    assert (reader.read_float(1.5), reader.read_string("none")) == (1.5, "none")


@given(st.binary(max_size=40), st.integers(0, 60))
def test_any_bytes_give_values_or_our_error(message, length):
    reader = MessageReader(message)
    assert 4 * len(reader.read_floats()) + len(reader.read_string()) <= len(message)
    data = (frame(STATISTICS, message) + message)[:length]
    with contextlib.suppress(EnvError):
        assert sum(20 + len(part) for _, part in split_frames(data)) == len(data)
        channels().receive(data)


def test_no_game_is_sent_a_samplers_seed_that_was_sent_before():
    def seeds():
        found = []
        for worker_id, resumes, restarts in itertools.product(range(3), repeat=3):
            recipe = EnvRecipe(
                settings=EnvSettings(), worker_id=worker_id, resumes=resumes, restarts=restarts
            )
            game = SideChannels(recipe)
            game.outgoing()
            for seed in (7, 7, 8):  # Sent again with a reset, and then the next lesson's.
                game.send_parameters({"u": UniformSampler(seed=seed, min_value=1, max_value=2)})
                found.append(struct.unpack("<ic3i2f", game.outgoing()[20:])[3])
        return found

    sent_seeds = seeds()
    assert len(set(sent_seeds)) == 27 * 3
    assert (sent_seeds[0], sent_seeds[2]) == (7, 8)
    assert sent_seeds == seeds()
