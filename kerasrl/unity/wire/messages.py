"""Reads a behavior's name and actions as Unity announces them."""

import re

from kerasrl.data.specs import ActionSpec, TeamKey
from kerasrl.errors import KerasRLError
from kerasrl.unity.wire.generated.unity_pb2 import (
    BrainParametersProto,
    SpaceTypeProto,
)

MAX_ACTION_OUTPUTS = 2**20
"""Continuous actions and discrete choices together."""

_TEAM_SUFFIX = re.compile(r"\?team=(-?[0-9]{1,10})\Z")


class WireError(KerasRLError):
    """A message from Unity contradicts itself, an earlier message, or the protocol."""

    def __init__(self, message: str, *, remedy: str | None = None) -> None:
        """`remedy` takes the place of the general advice of whoever completes the message."""
        super().__init__(message)
        self.remedy = remedy


def parse_team_key(key: str) -> TeamKey:
    """Splits `Behavior?team=1`. Any other text, `?` and `#` included, belongs to the name."""
    suffix = _TEAM_SUFFIX.search(key)
    return TeamKey(key[: suffix.start()], int(suffix[1])) if suffix else TeamKey(key)


def read_action_spec(brain: BrainParametersProto) -> ActionSpec:
    """Reads the description of the actions, or else that of packages before 1.7."""
    continuous_size = brain.action_spec.num_continuous_actions
    branches = tuple(brain.action_spec.discrete_branch_sizes)
    if not continuous_size and not brain.action_spec.num_discrete_actions:
        sizes = tuple(brain.vector_action_size_deprecated)
        if brain.vector_action_space_type_deprecated == SpaceTypeProto.continuous:
            continuous_size, branches = (sizes[0] if sizes else 0), ()
        else:
            branches = sizes

    too_many = continuous_size + sum(branches) > MAX_ACTION_OUTPUTS
    if continuous_size < 0 or min(branches, default=1) < 1 or too_many:
        raise WireError(
            f"Behavior {brain.brain_name!r} declares {continuous_size} continuous actions and "
            f"discrete branches {list(branches[:20])}. In its Behavior Parameters, give each "
            f"branch at least one choice, and keep the total within {MAX_ACTION_OUTPUTS:,}."
        )
    return ActionSpec(continuous_size, branches)
