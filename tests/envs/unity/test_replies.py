import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.envs.protocol import Actions
from kerasrl.envs.unity.replies import ActionEncoder, reply
from kerasrl.errors import EnvError
from kerasrl.experience.specs import ActionSpec
from kerasrl.wire.messages import UnityMessageProto


def plain_reply(name, actions, side_channel, deprecated):
    message = UnityMessageProto(header={"status": 200})
    message.unity_input.rl_input.side_channel = side_channel
    for continuous, discrete in zip(*[part.tolist() for part in actions], strict=True):
        message.unity_input.rl_input.agent_actions[name].value.add(
            continuous_actions=continuous,
            discrete_actions=discrete,
            vector_actions_deprecated=continuous + discrete if deprecated else [],
        )
    return message


@given(
    name=st.text(min_size=1),
    size=st.integers(0, 40),
    branches=st.lists(st.sampled_from([1, 2, 128, 129, 20_000]), max_size=3),
    counts=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    side_channel=st.binary(),
    deprecated=st.booleans(),
)
def test_the_bytes_say_what_a_message_per_agent_says(
    name, size, branches, counts, side_channel, deprecated
):
    rng = np.random.default_rng(0)
    encoder = ActionEncoder(name, ActionSpec(size, tuple(branches)), deprecated=deprecated)
    for count in counts:
        discrete = rng.integers(np.array(branches, int), size=(count, len(branches)))
        discrete[0] = np.array(branches) - 1
        actions = Actions(rng.uniform(-1, 1, (count, size)).astype(np.float32), discrete)
        data = reply(encoder.encode(actions, count), side_channel)
        assert UnityMessageProto.FromString(data) == plain_reply(
            name, actions, side_channel, deprecated
        )


def test_a_reply_that_unity_would_refuse_is_an_error():
    with pytest.raises(EnvError, match="4,194,304"):
        reply(b"", bytes(4 * 2**20))
