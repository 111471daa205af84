"""Reads a checkpoint's replay, of any version: only the rows that will be kept, a block at a time.

Damage to a replay never costs its checkpoint. A file that is missing or damaged is looked for in
the checkpoint before, and otherwise only its own rows are lost.
"""

import functools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kerasrl.data.replay import REVISED_COLUMNS, Replay
from kerasrl.errors import CheckpointError
from kerasrl.store.checkpoint import SavedBehavior
from kerasrl.store.folder import checkpoint_folders, open_all
from kerasrl.store.formats import (
    DamagedError,
    array_names,
    damaged,
    read_arrays,
    read_rows,
    verify_file,
)
from kerasrl.store.replay_files import (
    REPLAY,
    VERSION,
    Block,
    BlockFile,
    Columns,
    RingShape,
    is_block,
    rows_per_block,
)

logger = logging.getLogger(__name__)

_PREFIX = "replay/"  # of every array's name in versions 1 and 2
_SINCE_VERSION_3 = ("is_step", "is_stale", "links", "back_links", "detours", "teammates")

_Read = Callable[[Path, Collection[str], slice], Columns]
"""Reads some rows of the named columns from a file."""


class _Index(NamedTuple):
    """The content of `replay.npz`. Rows are numbered from the ring's oldest.

    Attributes:
        blocks: Oldest first. A block's file may hold further rows, before or after its own.
    """

    version: int
    layout: RingShape
    blocks: list[Block]
    read: _Read
    revisions: Columns


class _Found(NamedTuple):
    """The rows of a block that are whole."""

    path: Path
    file: BlockFile
    numbers: range
    chunk_sizes: np.ndarray


class SavedRows(NamedTuple):
    """The newest N rows that could be read, oldest first.

    Attributes:
        numbers: [N] counted from the saved ring's oldest row. They skip the rows that are lost.
        chunk_sizes: [N] the column of that name.
        parts: All columns, a stretch of rows at a time.
        revisions: The columns that `Replay.revise` changes, from the number 0 on.
        has_links: False for kerasrl 0.1 and 0.2, whose windows end with their segments.
    """

    layout: RingShape
    numbers: np.ndarray
    chunk_sizes: np.ndarray
    parts: Iterable[Columns]
    revisions: Columns
    has_links: bool


def load_replay(saved: SavedBehavior, replay: Replay) -> list[Block]:
    """Fills an empty replay, as far as it can, and says why if it cannot.

    Returns:
        The blocks, with the files of `saved` that the next checkpoint can share.
    """
    others, _ = open_all(checkpoint_folders(saved.path.parent))
    earlier = sorted((x for x in others if x.serial < saved.serial), key=lambda x: x.serial)
    sources = [saved, *earlier[-1:]]
    is_pruned = sum(other.serial > saved.serial for other in others) > 1
    if not (index := _open_index(sources, replay, is_pruned=is_pruned)):
        return []

    found = _find_blocks(index, [source.path for source in sources], replay)
    if not found:
        return []
    names = list(replay.ring.columns)
    if not _has_same_columns(replay, index.read(found[0].path, names, slice(1))):
        logger.info("The saved replay holds other types of observation than the game now sends.")
        return []
    rows = SavedRows(
        layout=index.layout,
        numbers=np.concatenate([np.arange(x.numbers.start, x.numbers.stop) for x in found]),
        chunk_sizes=np.concatenate([x.chunk_sizes for x in found]),
        parts=(index.read(x.path, names, _rows_in(x.file, x.numbers)) for x in found),
        revisions=index.revisions,
        has_links=index.version == VERSION,
    )
    if not restore_rows(replay, rows):
        return []
    files = [(x.file.shifted(replay.ring.end - index.layout.size), x.path.parent) for x in found]
    return [Block(x.start, x.stop, x if at == saved.path else None) for x, at in files]


def _open_index(
    sources: Sequence[SavedBehavior], replay: Replay, *, is_pruned: bool
) -> _Index | None:
    """Reads the index of the first checkpoint that has a whole one."""
    saved, problem = sources[0], None
    for source in (source for source in sources if REPLAY in source.files):
        try:
            index = _read_index(source, replay)
        except DamagedError as error:
            problem = problem or (error if source is saved else None)
            continue
        if source is not saved:
            reason = problem or "The checkpoint was saved without its replay."
            logger.warning("%s Training goes on with the replay of step %d.", reason, source.step)
        return index
    if problem and is_pruned:
        logger.info("The checkpoint has no replay, which only the newest two keep.")
    elif problem:
        logger.warning("%s Training goes on without the replay.", problem)
    elif saved.settings.get("hyperparameters", {}).get("save_replay_buffer"):
        logger.info("The checkpoint was saved without its replay.")
    elif saved.step:
        logger.info("The checkpoint has no replay (save_replay_buffer: true keeps it).")
    return None


def _read_index(saved: SavedBehavior, replay: Replay) -> _Index:
    path = saved.path / REPLAY
    verify_file(path, saved.files[REPLAY])
    names = array_names(path)
    try:
        if "version" in names:
            return _read_current(path)
        if f"{_PREFIX}ring" in names:
            return _read_version_2(saved)
        return _read_version_1(saved, rows_per_block(replay))
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path) from error


def _read_current(path: Path) -> _Index:
    arrays = read_arrays(path)
    if (version := int(arrays["version"])) > VERSION:
        raise CheckpointError(
            f"{path} is a replay of version {version}, and this kerasrl reads versions up to "
            f"{VERSION}. Upgrade it."
        )
    files = [(BlockFile(*file), BlockFile(*shorter)) for file, shorter in arrays["blocks"].tolist()]
    if not all(is_block(file.name) for pair in files for file in pair):
        raise damaged(path)
    blocks = [Block(max(file.start, 0), file.stop, file, shorter) for file, shorter in files]
    revisions = {name: arrays[name] for name in REVISED_COLUMNS}
    return _Index(version, RingShape(*arrays["layout"].tolist()), blocks, _read_block, revisions)


def _read_version_2(saved: SavedBehavior) -> _Index:
    """Reads the index of kerasrl 0.2, whose blocks divide the ring by place."""
    arrays = {k.removeprefix(_PREFIX): x for k, x in read_arrays(saved.path / REPLAY).items()}
    ends = arrays["blocks/ends"].tolist()
    names = [f"replay-{digest}.npz" for digest in arrays["blocks/digests"].tolist()]
    if not all(map(is_block, names)):
        raise damaged(saved.path / REPLAY)
    capacity, length, num_steps = arrays["ring"].tolist()
    layout = RingShape(capacity, length, num_steps, ends[-1], int(arrays["oldest"]))
    files = [
        BlockFile(name, saved.files[name], start, stop)
        for name, start, stop in zip(names, [0, *ends[:-1]], ends, strict=True)
    ]
    blocks = [Block(x.start, x.stop, x) for x in files]
    read = functools.partial(_read_block, prefix=_PREFIX)
    return _Index(2, layout, _oldest_first(blocks, layout), read, {})


def _read_version_1(saved: SavedBehavior, rows_each: int) -> _Index:
    """Divides the single file of kerasrl 0.1 into blocks, to read one at a time."""
    path = saved.path / REPLAY
    size = len(read_rows(path, f"{_PREFIX}rewards", slice(None)))
    oldest = read_arrays(path, [f"{_PREFIX}oldest"])[f"{_PREFIX}oldest"]
    layout = RingShape(0, 0, 0, size, int(oldest))
    file = BlockFile(REPLAY, saved.files[REPLAY], 0, size)
    blocks = [Block(at, min(at + rows_each, size), file) for at in range(0, size, rows_each)]
    return _Index(1, layout, _oldest_first(blocks, layout), _read_stretch, {})


def _oldest_first(by_place: Sequence[Block], layout: RingShape) -> list[Block]:
    """Renumbers blocks by age. The one with the oldest row also has the newest, and is split."""
    blocks = []
    for shift in -layout.oldest, layout.size - layout.oldest:
        for block in by_place:
            start, stop = max(block.start + shift, 0), min(block.stop + shift, layout.size)
            if block.file and start < stop:
                blocks.append(Block(start, stop, block.file.shifted(shift)))
    return blocks


def _find_blocks(index: _Index, folders: Sequence[Path], replay: Replay) -> list[_Found]:
    """Finds the newest blocks that fill the replay, oldest first, and warns of any lost rows."""
    found: list[_Found] = []
    problems: list[DamagedError] = []
    steps = rows = lost = 0
    whole: set[Path] = set()
    for block in reversed(index.blocks):
        has_enough = steps >= replay.capacity or rows >= replay.ring.limit
        if has_enough and not index.layout.suits(replay):
            break
        lost += block.stop - block.start
        for path, file in _copies(block, folders):
            try:
                if path not in whole:
                    verify_file(path, file.checksum)
                numbers = range(block.start, min(block.stop, file.stop))
                sizes = index.read(path, ["chunk_sizes"], _rows_in(file, numbers))["chunk_sizes"]
            except DamagedError as error:
                problems.append(error)
                continue
            whole.add(path)
            found.append(_Found(path, file, numbers, sizes))
            steps, rows, lost = steps + int(sizes.sum()), rows + len(numbers), lost - len(numbers)
            break
    if lost:
        share = lost / (lost + rows)
        logger.warning(
            "%s Training goes on without %.3g%% of the replay.", problems[0], 100 * share
        )
    elif problems:
        logger.info("%s The checkpoint before has all that the replay lacked.", problems[0])
    return found[::-1]


def _copies(block: Block, folders: Sequence[Path]) -> Iterator[tuple[Path, BlockFile]]:
    """Yields the places where a block's rows may lie, best first."""
    for file in dict.fromkeys(filter(None, (block.file, block.shorter))):
        if file.start <= block.start < file.stop:
            yield from ((folder / file.name, file) for folder in folders)


def _rows_in(file: BlockFile, numbers: range) -> slice:
    return slice(numbers.start - file.start, numbers.stop - file.start)


def _read_block(path: Path, names: Collection[str], rows: slice, prefix: str = "") -> Columns:
    arrays = read_arrays(path, [prefix + name for name in names])
    return {name.removeprefix(prefix): array[rows] for name, array in arrays.items()}


def _read_stretch(path: Path, names: Collection[str], rows: slice) -> Columns:
    stored = array_names(path)
    return {x: read_rows(path, _PREFIX + x, rows) for x in names if _PREFIX + x in stored}


def _has_same_columns(replay: Replay, part: Columns) -> bool:
    """Tells whether these rows have the shapes and types of the replay's."""
    return all(
        (part[name].shape[1:], part[name].dtype) == (column.shape[1:], column.dtype)
        if name in part
        else name in _SINCE_VERSION_3
        for name, column in replay.ring.columns.items()
    )


def restore_rows(replay: Replay, saved: SavedRows) -> bool:
    """Fills an empty replay with the newest rows that fit. Returns whether they are unaltered."""
    ring, layout = replay.ring, saved.layout
    keeps_places = layout.suits(replay) and len(saved.numbers) == layout.size
    surplus = 0 if keeps_places else _surplus(replay, saved.chunk_sizes)
    numbers = saved.numbers[surplus:]
    ring.fill_with_zeros(len(numbers), layout.oldest if keeps_places else 0)
    start = ring.start - surplus
    for part in saved.parts:
        ring.write(start, part)
        start += len(part["rewards"])
    for name, values in saved.revisions.items():
        revised = numbers[numbers < len(values)]
        ring.write(ring.start, {name: values[revised]})
        replay.revised_until = ring.start + len(revised)

    if not saved.has_links:
        is_step = np.maximum.accumulate(numbers + saved.chunk_sizes[surplus:]) > numbers
        ring.write(ring.start, {"is_step": is_step})
    held = {name: column[: ring.size] for name, column in ring.columns.items()}
    has_gaps = len(numbers) != layout.size - numbers[0]
    if has_gaps:
        _close_gaps(held, numbers)
    if must_cut := has_gaps or layout.length != replay.length:
        held["chunk_sizes"][:] = _chunk_sizes(held["is_step"], replay.length)

    replay.num_steps = layout.num_steps if keeps_places else int(held["chunk_sizes"].sum())
    if replay.num_steps >= replay.capacity:
        ring.limit = ring.size
    replay.reconnect()
    return saved.has_links and not must_cut


def _surplus(replay: Replay, chunk_sizes: np.ndarray) -> int:
    """Returns how many of the oldest rows the replay has no room for."""
    rows = int(np.cumsum(chunk_sizes[::-1]).searchsorted(replay.capacity)) + 1
    return max(0, len(chunk_sizes) - min(rows, replay.ring.limit))


def _close_gaps(columns: Columns, numbers: np.ndarray) -> None:
    """Corrects the distances between rows that have moved together, and cuts those to lost rows."""

    def shortened(distances: np.ndarray) -> np.ndarray:
        targets = numbers + distances
        found = numbers.searchsorted(targets).clip(max=len(numbers) - 1)
        return np.where(numbers[found] == targets, found - np.arange(len(numbers)), 0)

    columns["is_step"] &= np.diff(numbers, append=-1) == 1
    to_next = shortened(1 + columns["detours"])
    columns["is_stale"] |= columns["is_step"] & (to_next == 0)
    columns["detours"][:] = np.where(to_next == 0, 0, to_next - 1)
    for distances in columns["back_links"], *columns["teammates"].T:
        distances[:] = shortened(distances)


def _chunk_sizes(is_step: np.ndarray, length: int) -> np.ndarray:
    """Cuts each run of steps as `Chunks.cut` does. The last row is no step."""
    rows, ends = np.arange(len(is_step)), np.flatnonzero(~is_step)
    segments = ends.searchsorted(rows)
    offsets = rows - np.append(0, ends + 1)[segments]
    return np.where(offsets % length == 0, np.minimum(length, ends[segments] - rows), 0)
