"""Answers a game's first call, and encodes our later replies."""

import logging
from typing import NamedTuple

from kerasrl.data.specs import ActionSpec
from kerasrl.envs.protocol import Actions, EnvRecipe
from kerasrl.errors import EnvError
from kerasrl.unity.side_channels import as_seed
from kerasrl.unity.wire.messages import (
    CommandProto,
    UnityMessageProto,
    UnityRLCapabilitiesProto,
    UnityRLInputProto,
)

logger = logging.getLogger(__name__)

OK = 200
CLOSING = UnityMessageProto(header={"status": 400}).SerializeToString()
RESET_COMMAND = UnityRLInputProto(command=CommandProto.RESET).SerializeToString()
MAX_REPLY_BYTES = 4 * 2**20  # Unity keeps gRPC's default limit


def reply(fields: bytes, side_channel: bytes) -> bytes:
    """A whole UnityMessageProto around the `fields` of a UnityRLInputProto."""
    whole = UnityMessageProto()
    whole.header.status = OK
    rl_input = whole.unity_input.rl_input
    rl_input.SetInParent()  # Unity needs it even when it is empty.
    rl_input.MergeFromString(fields)
    rl_input.side_channel = side_channel
    message = whole.SerializeToString()
    if len(message) > MAX_REPLY_BYTES:
        raise EnvError(
            f"A reply to the game has {len(message):,} bytes, {len(side_channel):,} of them from "
            f"side channels, and Unity accepts {MAX_REPLY_BYTES:,}. Spread large messages over "
            "several steps, or the agents over more players."
        )
    return message


class ActionEncoder:
    """Writes one team's entry of `agent_actions`.

    Args:
        deprecated: Also write the single list of floats that protocols before 1.3 read.
    """

    def __init__(self, wire_name: str, spec: ActionSpec, *, deprecated: bool = False) -> None:
        self._wire_name, self._deprecated = wire_name, deprecated

    def encode(self, actions: Actions, count: int) -> bytes:
        """The field that answers `count` waiting agents."""
        rl_input = UnityRLInputProto()
        add = rl_input.agent_actions[self._wire_name].value.add
        rows = zip(
            range(count), actions.continuous.tolist(), actions.discrete.tolist(), strict=True
        )
        for _, continuous, discrete in rows:
            action = add(continuous_actions=continuous, discrete_actions=discrete)
            if self._deprecated:
                action.vector_actions_deprecated.extend(continuous + discrete)
        return rl_input.SerializeToString()


_COMMUNICATION_VERSION = "1.5.0"
# The release of ML-Agents' Python package that speaks it. Old games compare theirs with it.
_PACKAGE_VERSION = "1.1.0"
_CAPABILITIES = UnityRLCapabilitiesProto(
    baseRLCapabilities=True,
    concatenatedPngObservations=True,
    compressedChannelMapping=True,
    hybridActions=True,
    trainingAnalytics=False,
    variableLengthObservation=True,
    multiAgentGroups=True,
)


class Peer(NamedTuple):
    """What the rest of the conversation must know about the game."""

    package_version: str | None
    reads_deprecated_actions: bool


def is_greeting(request: UnityMessageProto) -> bool:
    greeting = request.unity_output.rl_initialization_output
    return request.header.status == OK and bool(greeting.communication_version)


def read_greeting(request: UnityMessageProto) -> Peer:
    greeting = request.unity_output.rl_initialization_output
    version, package = greeting.communication_version, greeting.package_version
    major, minor, *_ = [*version.split("."), ""]
    if major != "1":
        raise EnvError(
            f"The game speaks version {version} of Unity's protocol (ML-Agents package "
            f"{package or 'unknown'}), and kerasrl speaks {_COMMUNICATION_VERSION}. Build it with "
            "a com.unity.ml-agents package that speaks 1.x, such as 2.0 or 3.0."
        )
    if not greeting.capabilities.baseRLCapabilities:
        logger.warning(
            "The game does not say that it supports training. If training fails, update its "
            "ML-Agents package."
        )
    logger.info("Connected to Unity: ML-Agents package %s, protocol %s.", package, version)
    return Peer(package or None, reads_deprecated_actions=minor in ("0", "1", "2"))


def welcome(recipe: EnvRecipe) -> bytes:
    message = UnityMessageProto(header={"status": OK})
    start = message.unity_input.rl_initialization_input
    start.seed = as_seed(recipe.seed)
    start.num_areas = recipe.settings.num_areas
    start.communication_version = _COMMUNICATION_VERSION
    start.package_version = _PACKAGE_VERSION
    start.capabilities.CopyFrom(_CAPABILITIES)
    return message.SerializeToString()
