"""Writes a replay into checkpoints: `replay.npz`, and a file for each block of rows that it lists.

Rows hardly change once they are added. So each block is compressed and written in the background
as soon as it is full, and a save only moves it into place. Its file is named after its content,
and later checkpoints share it through hard links. What `Replay.revise` changes is in `replay.npz`.
"""

import contextlib
import errno
import hashlib
import logging
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, Protocol

import attrs
import numpy as np
import zstandard

from kerasrl.data.replay import REVISED_COLUMNS, Replay
from kerasrl.store.formats import compress_arrays
from kerasrl.system.background import Executor, wait_for
from kerasrl.system.files import remove

logger = logging.getLogger(__name__)

REPLAY = "replay.npz"
VERSION = 3
"""Version 1 has the whole ring in `replay.npz`, and 2 has plain blocks. Neither is marked."""

# A save waits for the last block, and makes a link for each of the others.
BLOCK_BYTES = 8 * 2**20
BLOCK_ROWS = 2**14

_BLOCK_NAME = re.compile(r"replay-[0-9a-f]{24}\.npz")
_BLOCK_FILE = np.dtype([("name", "U35"), ("checksum", "i8"), ("start", "i8"), ("stop", "i8")])
_WAITING = ".replay"  # in a behavior's folder: the blocks that no checkpoint holds yet
_MAX_JOBS = 2  # Each holds a copy of its rows.
_FAILURES = (OSError, MemoryError, zstandard.ZstdError)

Columns = dict[str, np.ndarray]


class RingShape(NamedTuple):
    """The shape of a replay's ring when it was saved. What a format did not record is 0."""

    capacity: int
    length: int
    num_steps: int
    size: int
    oldest: int  # the place of the oldest row

    @staticmethod
    def of(replay: Replay) -> "RingShape":
        oldest = replay.ring.start % max(replay.size, 1)
        return RingShape(replay.capacity, replay.length, replay.num_steps, replay.size, oldest)

    def suits(self, replay: Replay) -> bool:
        """Tells whether each row can keep its place in `replay`, so that draws stay the same."""
        is_full = self.num_steps >= self.capacity == replay.capacity
        is_growing = self.num_steps < min(self.capacity, replay.capacity) and not self.oldest
        is_at_limit = self.size == replay.ring.limit and self.capacity == replay.capacity
        fits = self.length == replay.length and self.size <= replay.ring.limit
        return fits and (is_full or is_growing or is_at_limit)


class Files(Protocol):
    """A checkpoint's folder, and the checksum of each file in it."""

    @property
    def path(self) -> Path: ...

    @property
    def files(self) -> Mapping[str, int]: ...


class BlockFile(NamedTuple):
    """The file that holds the rows with the numbers from `start` up to `stop`."""

    name: str
    checksum: int
    start: int
    stop: int

    def shifted(self, rows: int) -> "BlockFile":
        return self._replace(start=self.start + rows, stop=self.stop + rows)


@attrs.define
class Block:
    """Rows that share a file.

    Attributes:
        shorter: Its file from before its last rows came, which an earlier checkpoint holds.
    """

    start: int
    stop: int
    file: BlockFile | None = None
    shorter: BlockFile | None = None


def is_block(name: str) -> bool:
    return _BLOCK_NAME.fullmatch(name) is not None


def replay_paths(folder: Path) -> list[Path]:
    """Lists the files of a checkpoint's replay, with the index first, as they are deleted."""
    return [folder / REPLAY, *(x for x in sorted(folder.glob("replay-*")) if is_block(x.name))]


def rows_per_block(replay: Replay) -> int:
    return max(1, min(BLOCK_ROWS, BLOCK_BYTES // replay.bytes_per_row))


class ReplayWriter:
    """Saves one behavior's replay, but only into room that its weights and models do not need.

    Args:
        home: The behavior's folder.
        weight_bytes: The size of a checkpoint without a replay.

    Attributes:
        blocks: They cover the replay, oldest first. Only the last may still grow.
    """

    def __init__(self, replay: Replay, home: Path, weight_bytes: int) -> None:
        self.replay = replay
        self.blocks: list[Block] = []
        self._waiting = home / _WAITING
        self._weight_bytes = weight_bytes
        self._room_for_a_save = 3 * weight_bytes + 8 * 2**20  # with its exports
        self._executor = Executor("replay")
        self._jobs: list[tuple[Block, Future[BlockFile]]] = []
        self._bytes_per_row = 0.0  # on the disk, in the latest full block
        self._is_refused = False  # by a disk that seemed to have room, as under a quota
        self._has_warned = False
        self._clear_waiting()  # of a process that was killed

    def write_ahead(self, *, is_saving: bool = False) -> None:
        """Starts writing the full blocks in the background. Call it after each `add`.

        Args:
            is_saving: Also starts the last block, which is then ready once the weights are saved.
        """
        self._extend_blocks()
        try:
            self._take_finished_jobs()
            started = [block for block, _ in self._jobs]
            blocks = self.blocks if is_saving else self.blocks[:-1]
            due = [block for block in blocks if not block.file and block not in started]
            if self._is_refused or (started and not is_saving) or not (due and self._has_room(due)):
                return
            for block in due[:_MAX_JOBS]:
                job = self._executor.submit(self._write_block, self._waiting, *self._read(block))
                self._jobs.append((block, job))
        except _FAILURES:  # The next save tries again, and reports it.
            self._is_refused = True
            self._clear_waiting()

    def write(self, folder: Path, previous: Files | None) -> dict[str, int]:
        """Puts the replay into a new checkpoint, and returns each file's checksum.

        If that fails, it warns once, leaves nothing in `folder`, and returns no files.
        """
        self._extend_blocks()
        wait_for([job for _, job in self._jobs])
        with contextlib.suppress(*_FAILURES):  # Such a block is written again below.
            self._take_finished_jobs()
        try:
            checksums = self._write_all(folder, previous)
        except _FAILURES as error:
            for path in replay_paths(folder):
                remove(path)
            self._give_up(error)
            return {}
        finally:
            self._clear_waiting()
        self._is_refused = False
        return checksums

    def make_room(self, checkpoints: Iterable[Path], *, is_full: bool = False) -> bool:
        """Deletes replays if the next save needs their room. Returns whether any was freed.

        The blocks that wait go first, and the replays of `checkpoints` only if that is too little.

        Args:
            is_full: A save has just failed for lack of room, whatever the disk says is free.
        """
        has_freed = False
        for folders in [self._waiting], checkpoints:
            if has_freed if is_full else self._free_bytes() >= self._room_for_a_save:
                break
            wait_for([job for _, job in self._jobs])
            paths = [path for folder in folders for path in replay_paths(folder) if path.exists()]
            if sum(path.stat().st_size for path in paths) > self._weight_bytes:
                for path in paths:
                    remove(path)
                has_freed = True
        return has_freed

    def _extend_blocks(self) -> None:
        """Drops the blocks that the ring has overwritten, and gives each new row a block."""
        ring, rows = self.replay.ring, rows_per_block(self.replay)
        self.blocks = blocks = [block for block in self.blocks if block.stop > ring.start]
        while (start := blocks[-1].stop if blocks else ring.start) < ring.end:
            if not blocks or blocks[-1].stop - blocks[-1].start >= rows:
                blocks.append(Block(start, start))
            last = blocks[-1]
            last.stop = min(last.start + rows, ring.end)
            last.file, last.shorter = None, last.file or last.shorter

    def _take_finished_jobs(self) -> None:
        if all(job.done() for _, job in self._jobs):
            jobs, self._jobs = self._jobs, []
            for block, job in jobs:
                file = job.result()
                # After a save that failed, the last block has grown since.
                block.file = file if file.stop == block.stop else None

    def _write_all(self, folder: Path, previous: Files | None) -> dict[str, int]:
        lacking = [block for block in self.blocks if not block.file]
        if not self._has_room(lacking):
            raise _NoRoom
        files = []
        for block in self.blocks:
            if not (block.file and self._bring(block.file, folder, previous)):
                block.file = self._write_block(folder, *self._read(block))
            files.append((block.file, block.shorter or block.file))

        ring = self.replay.ring
        index = ring.read(REVISED_COLUMNS, ring.start, self.replay.revised_until)
        index["version"], index["layout"] = np.array(VERSION), np.array(RingShape.of(self.replay))
        listed = [tuple(file.shifted(-ring.start)) for pair in files for file in pair]
        index["blocks"] = np.array(listed, _BLOCK_FILE).reshape(-1, 2)
        checksum = self._write_file(folder / REPLAY, compress_arrays(index))
        return {REPLAY: checksum} | {file.name: file.checksum for file, _ in files}

    def _bring(self, file: BlockFile, folder: Path, previous: Files | None) -> bool:
        """Moves, links or copies a written block into `folder`. Returns False if it has gone."""
        target = folder / file.name
        with contextlib.suppress(OSError):
            os.replace(self._waiting / file.name, target)
            return True
        if not previous or previous.files.get(file.name) != file.checksum:
            return False
        with contextlib.suppress(OSError):
            os.link(previous.path / file.name, target)
            return True
        try:  # The file system has no hard links, as on exFAT.
            content = (previous.path / file.name).read_bytes()
        except OSError:
            return False
        is_whole = zlib.crc32(content) == file.checksum
        if is_whole:
            self._write_file(target, content)
        return is_whole

    def _read(self, block: Block) -> tuple[int, Columns]:
        """Returns the number of a block's first row still held, and a copy of its rows."""
        ring = self.replay.ring
        start = max(block.start, ring.start)
        return start, ring.read(ring.columns, start, block.stop)

    def _write_block(self, folder: Path, start: int, rows: Columns) -> BlockFile:
        del rows["links"]  # They are set later, and follow from the links that lead back.
        content, count = compress_arrays(rows), len(rows["rewards"])
        if count == rows_per_block(self.replay):
            self._bytes_per_row = len(content) / count
        name = f"replay-{hashlib.sha256(content).hexdigest()[:24]}.npz"
        folder.mkdir(parents=True, exist_ok=True)
        return BlockFile(name, self._write_file(folder / name, content), start, start + count)

    def _write_file(self, path: Path, content: bytes) -> int:
        """Forces a file to the disk, and returns its checksum."""
        if not self._has_room((), len(content)):
            raise _NoRoom
        if not path.exists():  # Or it is a block with the same content.
            with path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        return zlib.crc32(content)

    def _has_room(self, blocks: Sequence[Block], more_bytes: int = 0) -> bool:
        """Tells whether these leave room for two saves, after which pruning frees a replay."""
        needed = more_bytes + self._bytes_per_row * sum(x.stop - x.start for x in blocks)
        return self._free_bytes() - needed >= 2 * self._room_for_a_save

    def _free_bytes(self) -> int:
        return shutil.disk_usage(next(filter(Path.exists, self._waiting.parents))).free

    def _clear_waiting(self) -> None:
        with contextlib.suppress(OSError):
            remove(self._waiting)

    def _give_up(self, error: BaseException) -> None:
        for block in self.blocks:
            block.file = None
        self._is_refused = not isinstance(error, _NoRoom)
        if not self._has_warned:
            logger.warning(
                "Checkpoints in %s are saved without the replay for as long as it cannot be "
                "written: %s. Weights and models are saved as usual, and a resume gathers new "
                "steps first. Make room, lower hyperparameters.buffer_size, or set "
                "save_replay_buffer: false.",
                self._waiting.parent,
                getattr(error, "strerror", None) or "RAM has run out",
            )
        self._has_warned = True


class _NoRoom(OSError):
    def __init__(self) -> None:
        super().__init__(errno.ENOSPC, "it does not fit on the disk")
