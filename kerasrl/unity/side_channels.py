"""Unity's side channels: engine settings, parameters, statistics and users' own messages."""

import inspect
import logging
import math
import struct
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self, SupportsBytes, runtime_checkable

import numpy as np

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import ConfigError, EnvError
from kerasrl.settings import (
    ConstantSampler,
    EngineSettings,
    GaussianSampler,
    Plugin,
    Sampler,
    UniformSampler,
)
from kerasrl.system.plugins import load_object, user_code
from kerasrl.system.statistics import Aggregation, Statistic

logger = logging.getLogger(__name__)

_BOOL, _INT, _FLOAT = struct.Struct("<?"), struct.Struct("<i"), struct.Struct("<f")

_ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
_PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
STATISTICS_CHANNEL = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
_STATISTICS_ON_WIRE = STATISTICS_CHANNEL.bytes_le
_FRAME_HEADER = struct.Struct("<16si")  # the channel's id, the message's size
_AGGREGATIONS = {aggregation.value: aggregation for aggregation in Aggregation}
_SETTING = "env_settings.side_channels"


@runtime_checkable
class SideChannel(Protocol):
    """The Python end of one of a game's own side channels. Each worker makes its own.

    The constructor gets the options from the config, and `worker_id` if it has that parameter.
    """

    @property
    def channel_id(self) -> uuid.UUID:
        """The ChannelId of the C# class."""

    def receive(self, message: bytes) -> None:
        """Takes one message from the game."""

    def outgoing(self) -> Iterable[bytes | SupportsBytes]:
        """Returns the messages to send now. Called for every reply, the first reset included."""


class SideChannels:
    """All the channels of one game: Unity's, those of the settings, and `channels`."""

    def __init__(self, recipe: EnvRecipe, channels: Iterable[SideChannel] = ()) -> None:
        self._queued = b"".join(_frame(_ENGINE, m) for m in _engine_messages(recipe.engine))
        self._game = (recipe.worker_id, recipe.resumes, recipe.restarts)
        self._times_sent: Counter[tuple[str, int]] = Counter()
        self._unknown: set[bytes] = set()
        self._channels = {channel.channel_id.bytes_le: channel for channel in channels}
        for plugin in recipe.settings.side_channels:
            channel = _load_channel(plugin, recipe.worker_id)
            identity = channel.channel_id
            if identity == STATISTICS_CHANNEL or identity.bytes_le in self._channels:
                raise ConfigError(
                    f"{_SETTING}: the channel_id {identity} of {plugin.import_path!r} is in use. "
                    "Give each channel its own."
                )
            self._channels[identity.bytes_le] = channel

    def send_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for name, sampler in parameters.items():
            seed = self._next_seed(name, as_seed(sampler.seed))
            self._queued += _frame(_PARAMETERS, _parameter_message(name, sampler, seed))

    def outgoing(self) -> bytes:
        """Returns everything that waits to be sent, framed."""
        data, self._queued = self._queued, b""
        for channel in self._channels.values():
            with user_code(f"The side channel {type(channel).__name__}"):
                data += b"".join(_frame(channel.channel_id, m) for m in channel.outgoing())
        return data

    def receive(self, data: bytes) -> list[Statistic]:
        """Hands users' channels their messages, and returns the game's statistics."""
        statistics = []
        for identity, message in split_frames(data):
            if identity == _STATISTICS_ON_WIRE:
                statistics.append(_read_statistic(message))
            elif (channel := self._channels.get(identity)) is not None:
                with user_code(f"The side channel {type(channel).__name__}"):
                    channel.receive(message)
            elif identity not in self._unknown:
                self._unknown.add(identity)
                logger.warning(
                    "The game sends messages on the unknown side channel %s, which are ignored. "
                    "To read them, add a class with that channel_id to %s.",
                    uuid.UUID(bytes_le=identity),
                    _SETTING,
                )
        return statistics

    def _next_seed(self, name: str, seed: int) -> int:
        """Returns a seed that was not sent before, since Unity restarts the draws at each.

        A run's first game is first sent the seed as the settings have it, as by ML-Agents.
        """
        occasion = (*self._game, self._times_sent[name, seed])
        self._times_sent[name, seed] += 1
        if not any(occasion):
            return seed
        return int(np.random.default_rng([seed, *occasion]).integers(2**31))


class MessageWriter:
    """Builds a message: `bytes(MessageWriter().write_string("speed").write_float(2.5))`."""

    def __init__(self) -> None:
        self._data = bytearray()

    def __bytes__(self) -> bytes:
        return bytes(self._data)

    def write_bool(self, value: bool) -> Self:
        self._data += _BOOL.pack(value)
        return self

    def write_int(self, value: int) -> Self:
        """Writes 32 bits, signed."""
        self._data += _INT.pack(value)
        return self

    def write_float(self, value: float) -> Self:
        """Writes 32 bits. As in C#, a value beyond their range becomes infinite."""
        try:
            self._data += _FLOAT.pack(value)
        except OverflowError:
            self._data += _FLOAT.pack(math.copysign(math.inf, value))
        return self

    def write_floats(self, values: Sequence[float]) -> Self:
        self.write_int(len(values))
        for value in values:
            self.write_float(value)
        return self

    def write_string(self, value: str) -> Self:
        """Writes UTF-8, of which Unity's ReadString understands the ASCII part."""
        encoded = value.encode("utf-8")
        self.write_int(len(encoded))
        self._data += encoded
        return self


class MessageReader:
    """Reads a message's values in order. As in Unity, reading past its end gives the default."""

    def __init__(self, message: bytes) -> None:
        self._data, self._position = message, 0

    def read_bool(self, default: bool = False) -> bool:
        return bool(self._read(_BOOL, default))

    def read_int(self, default: int = 0) -> int:
        return int(self._read(_INT, default))

    def read_float(self, default: float = 0.0) -> float:
        return float(self._read(_FLOAT, default))

    def read_floats(self, default: Sequence[float] = ()) -> list[float]:
        data = self._take(self.read_int(-1) * _FLOAT.size)
        return list(default) if data is None else [x for (x,) in _FLOAT.iter_unpack(data)]

    def read_string(self, default: str = "") -> str:
        data = self._take(self.read_int(-1))
        return default if data is None else data.decode("utf-8", "replace")

    def _read(self, layout: struct.Struct, default: object) -> Any:
        data = self._take(layout.size)
        return default if data is None else layout.unpack(data)[0]

    def _take(self, size: int) -> bytes | None:
        start, end = self._position, self._position + size
        if not start <= end <= len(self._data):
            self._position = len(self._data)
            return None
        self._position = end
        return self._data[start:end]


def split_frames(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields each message with its channel's id, in .NET's byte order."""
    position = 0
    while position + _FRAME_HEADER.size <= len(data):
        identity, size = _FRAME_HEADER.unpack_from(data, position)
        start = position + _FRAME_HEADER.size
        if not 0 <= size <= len(data) - start:
            break
        position = start + size
        yield identity, data[start:position]
    if position != len(data):
        raise EnvError(
            f"The game's side channel data is damaged at byte {position} of {len(data)}. "
            "Check that the game queues its messages from Unity's main thread only."
        )


def as_seed(seed: int) -> int:
    """Returns the seed within the 31 bits that Unity takes."""
    return seed % 2**31


def _frame(identity: uuid.UUID, message: bytes | SupportsBytes) -> bytes:
    data = bytes(message)
    return _FRAME_HEADER.pack(identity.bytes_le, len(data)) + data


def _engine_messages(engine: EngineSettings) -> list[MessageWriter]:
    """Returns the engine's settings as messages, each led by the number of its kind."""
    return [
        MessageWriter().write_int(0).write_int(engine.width).write_int(engine.height),
        MessageWriter().write_int(1).write_int(engine.quality_level),
        MessageWriter().write_int(2).write_float(engine.time_scale),
        MessageWriter().write_int(3).write_int(engine.target_frame_rate),
        MessageWriter().write_int(4).write_int(engine.capture_frame_rate),
    ]


def _parameter_message(name: str, sampler: Sampler, seed: int) -> MessageWriter:
    message = MessageWriter().write_string(name)
    if isinstance(sampler, ConstantSampler):
        return message.write_int(0).write_float(sampler.value)
    message.write_int(1).write_int(seed)
    if isinstance(sampler, UniformSampler):
        return message.write_int(0).write_float(sampler.min_value).write_float(sampler.max_value)
    if isinstance(sampler, GaussianSampler):
        return message.write_int(1).write_float(sampler.mean).write_float(sampler.st_dev)
    return message.write_int(2).write_floats([end for pair in sampler.intervals for end in pair])


def _read_statistic(message: bytes) -> Statistic:
    reader = MessageReader(message)
    tag, value = reader.read_string(), reader.read_float()
    return Statistic(tag, value, _AGGREGATIONS.get(reader.read_int(), Aggregation.MEAN))


def _load_channel(plugin: Plugin, worker_id: int) -> SideChannel:
    make = load_object(plugin.import_path, setting=_SETTING)
    with user_code(f"Making the side channel {plugin.import_path!r}"):
        wants_worker = "worker_id" in inspect.signature(make).parameters
        channel = make(**plugin.options, **({"worker_id": worker_id} if wants_worker else {}))
        if isinstance(channel, SideChannel) and isinstance(channel.channel_id, uuid.UUID):
            return channel
    raise ConfigError(
        f"{_SETTING}: {plugin.import_path!r} is no side channel. Give it a channel_id that is a "
        "uuid.UUID, and the methods receive(message) and outgoing()."
    )
