import pytest

from kerasrl.data.specs import ActionSpec, TeamKey
from kerasrl.unity.wire.generated.unity_pb2 import BrainParametersProto, UnityMessageProto
from kerasrl.unity.wire.messages import WireError, parse_team_key, read_action_spec


def test_a_reply_has_the_bytes_that_unity_expects():
    message = UnityMessageProto(header={"status": 200})
    rl_input = message.unity_input.rl_input
    rl_input.agent_actions["B"].value.add(continuous_actions=[1.0], discrete_actions=[3])
    rl_input.command = "RESET"

    # A tag is 8 × the field's number, plus 2 where a length follows.
    action = "32 04 0000803f  3a 01 03"
    entry = f"0a 01 42  12 0b 0a 09 {action}"
    assert message.SerializeToString() == bytes.fromhex(
        f"0a 03 08 c801  1a 16 0a 14  0a 10 {entry}  20 01"
    )


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("Walker?team=0", TeamKey("Walker", 0)),
        ("Walker", TeamKey("Walker", 0)),
        ("Walker?team=-2", TeamKey("Walker", -2)),
        ("C#: who?;?team=12", TeamKey("C#: who?;", 12)),
        ("Walker?team=red", TeamKey("Walker?team=red", 0)),
    ],
)
def test_only_the_team_is_cut_from_a_name(key, expected):
    assert parse_team_key(key) == expected


def old(sizes, kind):
    return {"vector_action_size_deprecated": sizes, "vector_action_space_type_deprecated": kind}


def new(continuous, branches):
    counts = {"num_continuous_actions": continuous, "num_discrete_actions": len(branches)}
    return {"action_spec": {**counts, "discrete_branch_sizes": branches}}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (new(2, [3, 4]), ActionSpec(2, (3, 4))),
        (new(2, []) | old([5], "discrete"), ActionSpec(2)),
        (old([5], "continuous"), ActionSpec(5)),
        (old([5, 2], "discrete"), ActionSpec(0, (5, 2))),
        (old([], "continuous"), ActionSpec()),
    ],
)
def test_actions_are_read_from_new_and_old_packages(fields, expected):
    assert read_action_spec(BrainParametersProto(**fields)) == expected


@pytest.mark.parametrize("fields", [new(-1, []), new(0, [3, 0]), new(2**31 - 1, [])])
def test_impossible_actions_are_refused(fields):
    with pytest.raises(WireError, match="'Walker' declares"):
        read_action_spec(BrainParametersProto(brain_name="Walker", **fields))
