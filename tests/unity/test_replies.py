import struct

import numpy as np
import pytest

from kerasrl.data.specs import TeamKey
from kerasrl.envs.protocol import Actions
from kerasrl.errors import EnvError
from kerasrl.unity.session import encode_reply
from kerasrl.unity.team_codecs import Peer, TeamCodecs
from kerasrl.unity.wire.generated.unity_pb2 import UnityMessageProto, UnityRLInputProto
from tests.player.wire import blob, number
from tests.unity.support import agent, step

NAME = "Ü?team=0"
ACTIONS = Actions(np.float32([[0.5, -1], [0.1, 0]]), np.int32([[2, 300], [0, 0]]))
HEADER = blob(1, number(1, 200))


def answer(agents, *, deprecated=False):
    request = step({NAME: [agent(number) for number in range(agents)]}, announce=[NAME])
    codecs = TeamCodecs(Peer("2.0.1", deprecated), "auto")
    codecs.read(UnityMessageProto.FromString(request).unity_output)
    return codecs.write({TeamKey("Ü"): ACTIONS})


@pytest.mark.parametrize("deprecated", [False, True])
def test_each_agent_gets_its_row_in_unitys_fields(deprecated):
    # 300 is the varint AC 02.
    first = blob(6, struct.pack("<2f", 0.5, -1)) + blob(7, b"\x02\xac\x02")
    second = blob(6, struct.pack("<2f", 0.1, 0)) + blob(7, b"\0\0")
    if deprecated:
        first = blob(1, struct.pack("<4f", 0.5, -1, 2, 300)) + first
        second = blob(1, struct.pack("<4f", 0.1, 0, 0, 0)) + second
    team = blob(1, blob(1, "Ü?team=0".encode()) + blob(2, blob(1, first) + blob(1, second)))

    reply = encode_reply(answer(2, deprecated=deprecated), b"side")
    assert reply == HEADER + blob(3, blob(1, team + blob(5, b"side")))


def test_a_reply_without_actions_still_has_its_input():
    assert encode_reply(UnityRLInputProto(), b"") == HEADER + blob(3, blob(1, b""))


def test_actions_for_another_number_of_agents_are_not_sent():
    with pytest.raises(ValueError, match="zip"):
        answer(3)


def test_a_reply_that_unity_would_refuse_is_an_error():
    with pytest.raises(EnvError, match="4,194,304"):
        encode_reply(UnityRLInputProto(), bytes(4 * 2**20))
