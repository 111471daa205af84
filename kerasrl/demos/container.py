"""Reads and writes the bytes of a .demo file, and what kerasrl adds to it.

    0    metadata, then zeros; its counts are filled in when recording stops
    33   the behavior's name and actions
    ...  one record for each decision and each end of an episode
    end  the metadata again

Every message but the last follows its length, a base-128 varint.

kerasrl adds the whole BehaviorSpec to the behavior, so that a policy that is cloned without any
environment still fits the one that was recorded.
"""

import contextlib
import io
import json
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import cattrs
from google.protobuf.message import DecodeError, Message
from google.protobuf.proto import serialize_length_prefixed

from kerasrl.data.specs import BehaviorSpec
from kerasrl.errors import DemoError
from kerasrl.system.files import LFS_POINTER
from kerasrl.unity.wire.generated.unity_pb2 import (
    AgentInfoActionPairProto,
    BrainParametersProto,
    DemonstrationMetaProto,
)
from kerasrl.unity.wire.messages import WireError

logger = logging.getLogger(__name__)

SUFFIX = ".demo"
MAX_RECORD_BYTES = 2**28

_VERSION = 1
_DESCRIPTION_VERSION = 1
_BEHAVIOR_OFFSET = 33
_MAX_NAME_LENGTH = 16
_MAX_VARINT_BYTES = 5


class EmptyDemoError(DemoError):
    """A file without a single record, which a folder of others can do without."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is empty: the recording ended before its first step was saved. "
            "Record it again, or delete it."
        )


class ContainerReader:
    """Reads the header at once, and the records one by one."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self._size = file.seek(0, os.SEEK_END)
        file.seek(0)
        head = file.read(_BEHAVIOR_OFFSET)
        if not head:
            raise EmptyDemoError(path)
        if head.startswith(LFS_POINTER):
            raise DemoError(f"{path} is only a Git LFS pointer. Run `git lfs pull` to fetch it.")
        if head[0] >= _BEHAVIOR_OFFSET:
            raise self._unreadable("it does not begin with a demonstration's header")
        self._trailer = head[1 : 1 + head[0]]
        behavior = self._next_message()
        if behavior is None and self._file.tell() >= self._size:
            raise EmptyDemoError(path)
        try:
            self._metadata = DemonstrationMetaProto.FromString(self._trailer)
            self.brain = BrainParametersProto.FromString(behavior or b"")
        except DecodeError:
            raise self._unreadable("its header cannot be decoded") from None
        if self._metadata.api_version not in (0, _VERSION):
            raise DemoError(
                f"{path} has format version {self._metadata.api_version}, and kerasrl reads "
                f"versions up to {_VERSION}. Upgrade kerasrl, or record it again."
            )

    def records(self) -> Iterator[AgentInfoActionPairProto]:
        """Yields every whole record, at least one, and warns if the file was cut short."""
        promised = self._metadata.number_steps  # 0 if the recorder was never closed
        count = 0
        while count < promised or (not promised and not self._at_trailer()):
            data = self._next_message()
            if data is None:
                break
            yield self._parse_record(data, count)
            count += 1
        if not count:
            raise EmptyDemoError(self._path)
        if count != promised:
            logger.warning(
                "%s was cut short. Reading its first %d records, which are whole.",
                self._path,
                count,
            )

    def _parse_record(self, data: bytes, index: int) -> AgentInfoActionPairProto:
        try:
            record = AgentInfoActionPairProto.FromString(data)
        except DecodeError:
            record = AgentInfoActionPairProto()
        if record.agent_info.observations:
            return record
        if index:
            raise self._unreadable(f"record {index} cannot be decoded")
        raise DemoError(
            f"{self._path} has no observations in its first record. Either its format is too old "
            "(ML-Agents 0.x), its agent had no sensors, or it is damaged. Record it again with "
            "version 1.0 or later of the Unity package."
        )

    def _at_trailer(self) -> bool:
        position = self._file.tell()
        if self._size - position != len(self._trailer):
            return False
        rest = self._file.read()
        self._file.seek(position)
        return rest == self._trailer

    def _next_message(self) -> bytes | None:
        """Returns the next message, or None at an early end or a power cut's zeros.

        protobuf's `parse_length_prefixed` reads any length that is claimed, and takes a file that
        was cut short for a damaged one.
        """
        length = 0
        for place in range(_MAX_VARINT_BYTES):
            byte = self._file.read(1)
            if not byte:
                return None
            length |= (byte[0] & 0x7F) << 7 * place
            if byte[0] < 0x80:
                break
        if length > MAX_RECORD_BYTES:
            raise self._unreadable(
                f"a record claims {length:,} bytes, and the limit is {MAX_RECORD_BYTES:,}"
            )
        data = self._file.read(min(length, self._size))
        return data if 0 < length == len(data) else None

    def _unreadable(self, cause: str) -> DemoError:
        return DemoError(
            f"{self._path} is damaged, or is no demonstration: {cause}. "
            "Restore it from a copy, or record it again."
        )


def require_writable(path: Path, *, overwrite: bool) -> None:
    """Refuses a name that could not be loaded, or that a recording has already."""
    if not path.name.endswith(SUFFIX):
        raise DemoError(f"Cannot record to {path}. Give a name that ends in {SUFFIX}.")
    if os.path.exists(path) and not overwrite:
        raise DemoError(
            f"{path} exists already. Choose another name, or replace it with --force "
            "(in Python, overwrite=True)."
        )


class ContainerWriter:
    """Writes a file that can be read up to its last whole record even if it is never closed."""

    def __init__(self, path: Path, brain: BrainParametersProto, *, overwrite: bool) -> None:
        require_writable(path, overwrite=overwrite)
        self._path = path
        self._name = re.sub("[^A-Za-z0-9 -]", "", path.stem)[:_MAX_NAME_LENGTH]
        self._num_records = 0
        self._num_ended = 0
        self._reward_sum = 0.0
        # Kept back until it is known whether its episode goes on.
        self._latest: AgentInfoActionPairProto | None = None
        metadata = DemonstrationMetaProto(api_version=_VERSION, demonstration_name=self._name)
        with self._explaining_failure():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb")
            self._file.write(_delimited(metadata).ljust(_BEHAVIOR_OFFSET, b"\0"))
            self._file.write(_delimited(brain))

    def begin_episode(self, record: AgentInfoActionPairProto) -> None:
        """Writes an episode's first record. An episode that is under way ends as truncated."""
        if self._latest is not None:
            self._latest.agent_info.done = self._latest.agent_info.max_step_reached = True
        self.write(record)

    def write(self, record: AgentInfoActionPairProto) -> None:
        if self._file.closed:
            raise DemoError(f"{self._path} has been closed. Record to a new file.")
        self._write_latest()
        self._latest = record
        if record.agent_info.done:
            self._write_latest()

    def close(self) -> None:
        if self._file.closed:
            return
        with self._explaining_failure(), self._file:
            self._write_latest()
            metadata = self._final_metadata()
            self._file.write(metadata.SerializeToString())
            self._file.seek(0)
            self._file.write(_delimited(metadata))

    def _write_latest(self) -> None:
        record, self._latest = self._latest, None
        if record is None:
            return
        with self._explaining_failure():
            self._file.write(_delimited(record))
            if record.agent_info.done:
                self._file.flush()
        self._num_records += 1
        self._num_ended += record.agent_info.done
        self._reward_sum += record.agent_info.reward

    def _final_metadata(self) -> DemonstrationMetaProto:
        num_episodes = self._num_ended + 1  # Unity counts closing the file as one more.
        metadata = DemonstrationMetaProto(
            api_version=_VERSION,
            demonstration_name=self._name,
            number_steps=self._num_records,
            number_episodes=num_episodes,
            mean_reward=self._reward_sum / num_episodes,
        )
        # Large counts would otherwise spill over into the behavior.
        while metadata.ByteSize() >= _BEHAVIOR_OFFSET:
            metadata.demonstration_name = metadata.demonstration_name[:-1]
        return metadata

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DemoError(
                f"Cannot write {self._path}: {error}. Choose a place with room and write access."
            ) from error


def _delimited(message: Message) -> bytes:
    output = io.BytesIO()
    serialize_length_prefixed(message, output)
    return output.getvalue()


def dump_description(spec: BehaviorSpec) -> str:
    return json.dumps({"version": _DESCRIPTION_VERSION, "spec": spec.to_json()})


def parse_description(text: str, recorded: BehaviorSpec) -> BehaviorSpec:
    """Returns the stored spec, checked against `recorded`, which Unity's own fields give."""
    try:
        description = json.loads(text)
        if description["version"] != _DESCRIPTION_VERSION:
            raise WireError("A newer kerasrl wrote it. Upgrade kerasrl.")
        spec = BehaviorSpec.from_json(description["spec"])
    except (ValueError, LookupError, TypeError, RecursionError, cattrs.BaseValidationError):
        spec = None
    if spec is None or _outline(spec) != _outline(recorded):
        raise WireError("Its description of the behavior is damaged. Record it again.")
    return spec


def _outline(spec: BehaviorSpec) -> tuple[object, ...]:
    actions = spec.actions
    dtypes = [sensor.dtype for sensor in spec.sensors]
    return spec.describe(), dtypes, len(actions.low), len(actions.high), len(actions.starts)
