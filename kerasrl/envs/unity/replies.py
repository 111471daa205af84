"""The bytes of our replies. They are spelt out here, because a message per agent is slow."""

import numpy as np

from kerasrl.envs.protocol import Actions
from kerasrl.errors import EnvError
from kerasrl.experience.specs import ActionSpec
from kerasrl.wire.fields import field, varint
from kerasrl.wire.messages import CommandProto, UnityMessageProto, UnityRLInputProto

OK = 200
CLOSING = UnityMessageProto(header={"status": 400}).SerializeToString()
RESET_COMMAND = UnityRLInputProto(command=CommandProto.RESET).SerializeToString()
MAX_REPLY_BYTES = 4 * 2**20  # Unity keeps gRPC's default limit

_OK_HEADER = UnityMessageProto(header={"status": OK}).SerializeToString()

# Field numbers, by message.
_UNITY_INPUT = 3  # UnityMessageProto
_RL_INPUT = 1  # UnityInputProto
_AGENT_ACTIONS, _SIDE_CHANNEL = 1, 5  # UnityRLInputProto
_MAP_KEY, _MAP_VALUE = 1, 2
_LIST_ITEM = 1  # ListAgentActionProto
_DEPRECATED, _CONTINUOUS, _DISCRETE = 1, 6, 7  # AgentActionProto


def reply(fields: bytes, side_channel: bytes) -> bytes:
    """A whole UnityMessageProto around the `fields` of a UnityRLInputProto."""
    if side_channel:
        fields += field(_SIDE_CHANNEL, side_channel)
    message = _OK_HEADER + field(_UNITY_INPUT, field(_RL_INPUT, fields))
    if len(message) > MAX_REPLY_BYTES:
        raise EnvError(
            f"A reply to the game has {len(message):,} bytes, {len(side_channel):,} of them from "
            f"side channels, and Unity accepts {MAX_REPLY_BYTES:,}. Spread large messages over "
            "several steps, or the agents over more players."
        )
    return message


class ActionEncoder:
    """Writes one team's entry of `agent_actions`.

    Every agent's message has the same length, so they are the rows of one array in which only
    the values change. To that end, choices are varints of a fixed width.

    Args:
        deprecated: Also write the single list of floats that protocols before 1.3 read.
    """

    def __init__(self, wire_name: str, spec: ActionSpec, *, deprecated: bool = False) -> None:
        self._key = field(_MAP_KEY, wire_name.encode("utf-8"))
        self._choice_bytes = len(varint(max([1, *spec.branches]) - 1))
        sizes = {
            _DEPRECATED: 4 * (spec.continuous_size + len(spec.branches)) if deprecated else 0,
            _CONTINUOUS: 4 * spec.continuous_size,
            _DISCRETE: self._choice_bytes * len(spec.branches),
        }
        blanks = {number: field(number, bytes(size)) for number, size in sizes.items() if size}
        self._blank_row = field(_LIST_ITEM, b"".join(blanks.values()))
        self._columns: dict[int, slice] = {}
        end = len(self._blank_row)
        for number in reversed(blanks):
            self._columns[number] = slice(end - sizes[number], end)
            end -= len(blanks[number])
        self._allocate(0)

    def encode(self, actions: Actions, count: int) -> bytes:
        """The field that answers `count` waiting agents."""
        if count > len(self._rows):
            self._allocate(count)
        for number, values in self._values.items():
            if number == _CONTINUOUS:
                values[:count] = actions.continuous
            elif number == _DISCRETE:
                values[:count] = self._varints(actions.discrete)
            else:
                values[:count] = np.concatenate(actions, axis=1)
        entry = self._key + field(_MAP_VALUE, self._rows[:count].tobytes())
        return field(_AGENT_ACTIONS, entry)

    def _allocate(self, count: int) -> None:
        self._rows = np.tile(np.frombuffer(self._blank_row, np.uint8), (count, 1))
        self._values = {
            number: self._rows[:, columns].view("u1" if number == _DISCRETE else "<f4")
            for number, columns in self._columns.items()
        }

    def _varints(self, choices: np.ndarray) -> np.ndarray:
        """Seven bits to a byte, lowest first; the eighth says that another byte follows."""
        if self._choice_bytes == 1:
            return choices
        groups = choices[:, :, np.newaxis] >> 7 * np.arange(self._choice_bytes) & 0x7F
        groups[:, :, :-1] |= 0x80
        return groups.reshape(len(choices), -1)
