""".demo files as Unity would write them, built without the code under test."""

from google.protobuf import proto

from kerasrl.unity.wire.generated.unity_pb2 import (
    AgentInfoActionPairProto,
    BrainParametersProto,
    DemonstrationMetaProto,
)
from tests.unity.wire.made_by_hand import agent, floats


def record(observation, continuous=(), discrete=(), **info):
    """`observation` is a message, or a number that stands for a vector of one."""
    if isinstance(observation, int | float):
        observation = floats([observation])
    return AgentInfoActionPairProto(
        agent_info=agent(observation, **info),
        action_info={"continuous_actions": continuous, "discrete_actions": discrete},
    )


def write_demo(path, records, *, continuous=1, branches=(), closed=True, version=1):
    metadata = DemonstrationMetaProto(api_version=version, demonstration_name="Test")
    if closed:
        metadata.number_steps, metadata.number_episodes = len(records), 1
    actions = {
        "num_continuous_actions": continuous,
        "num_discrete_actions": len(branches),
        "discrete_branch_sizes": branches,
    }
    with path.open("wb") as file:
        proto.serialize_length_prefixed(metadata, file)
        file.write(bytes(33 - file.tell()))
        for message in [BrainParametersProto(brain_name="B?team=1", action_spec=actions), *records]:
            proto.serialize_length_prefixed(message, file)
        if closed:
            file.write(metadata.SerializeToString())
    return str(path)


def counting(length):
    """Records of an agent that sees t and answers 10 + t."""
    return [record(t, [9 + t if t else 0]) for t in range(length)]
