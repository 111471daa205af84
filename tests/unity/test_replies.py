import struct

import numpy as np
import pytest

from kerasrl.data.specs import ActionSpec
from kerasrl.envs.protocol import Actions
from kerasrl.errors import EnvError
from kerasrl.unity.replies import ActionEncoder, reply
from tests.player.wire import blob, number

SPEC = ActionSpec(2, (3, 400))
ACTIONS = Actions(np.float32([[0.5, -1], [0.1, 0]]), np.int32([[2, 300], [0, 0]]))
HEADER = blob(1, number(1, 200))


@pytest.mark.parametrize("deprecated", [False, True])
def test_each_agent_gets_its_row_in_unitys_fields(deprecated):
    # 300 is the varint AC 02.
    first = blob(6, struct.pack("<2f", 0.5, -1)) + blob(7, b"\x02\xac\x02")
    second = blob(6, struct.pack("<2f", 0.1, 0)) + blob(7, b"\0\0")
    if deprecated:
        first = blob(1, struct.pack("<4f", 0.5, -1, 2, 300)) + first
        second = blob(1, struct.pack("<4f", 0.1, 0, 0, 0)) + second
    team = blob(1, blob(1, "Ü?team=0".encode()) + blob(2, blob(1, first) + blob(1, second)))

    fields = ActionEncoder("Ü?team=0", SPEC, deprecated=deprecated).encode(ACTIONS, 2)
    assert reply(fields, b"side") == HEADER + blob(3, blob(1, team + blob(5, b"side")))


def test_a_reply_without_actions_still_has_its_input():
    assert reply(b"", b"") == HEADER + blob(3, blob(1, b""))


def test_actions_for_another_number_of_agents_are_not_sent():
    with pytest.raises(ValueError, match="zip"):
        ActionEncoder("A", SPEC).encode(ACTIONS, 3)


def test_a_reply_that_unity_would_refuse_is_an_error():
    with pytest.raises(EnvError, match="4,194,304"):
        reply(b"", bytes(4 * 2**20))
