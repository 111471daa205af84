"""One behavior's checkpoint: a folder that needs nothing outside itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import cattrs
import numpy as np

from kerasrl.checkpoints import variable_files
from kerasrl.checkpoints.array_files import file_checksum, read_arrays, verify_file, write_arrays
from kerasrl.checkpoints.branch_layers import with_branches_joined
from kerasrl.checkpoints.documents import DamagedError, read_document, unreadable, write_document
from kerasrl.checkpoints.manifests import BEST_MARK
from kerasrl.checkpoints.replay_files import (
    REPLAY,
    REPLAY_PREFIX,
    is_block,
    read_replay,
    write_replay,
)
from kerasrl.files import sync_tree
from kerasrl.spaces.specs import BehaviorSpec

if TYPE_CHECKING:
    import tensorflow as tf

DESCRIPTION = "checkpoint.json"
ARRAYS = "arrays.npz"
DATA_FILES = (*variable_files.FILE_NAMES, ARRAYS, REPLAY)
_CONVERTER = cattrs.Converter()
_CONVERTER.register_structure_hook(BehaviorSpec, lambda data, _: BehaviorSpec.from_json(data))


@attrs.frozen(eq=False)
class BehaviorState:
    """All that a behavior needs to go on.

    Attributes:
        counters: Anything that JSON can hold.
        arrays: Those named "replay/..." stay only in the behavior's newest two checkpoints.
        reward: The recent mean reward, if an episode has ended.
    """

    step: int = attrs.field(converter=int)
    variables: Mapping[str, "tf.Variable"]
    counters: dict[str, Any]
    arrays: Mapping[str, np.ndarray]
    spec: BehaviorSpec
    settings: dict[str, Any]
    reward: float | None = attrs.field(default=None, converter=attrs.converters.optional(float))


@attrs.frozen(kw_only=True)
class SavedBehavior:
    """A checkpoint on disk. Its variables and arrays are read when asked for.

    Attributes:
        serial: The number of the save that wrote it. Higher is newer, whatever the step.
        files: Each file's CRC-32.
        due_at: The multiples of `checkpoint_interval` that it was made for. A round of play
            overshoots them, but users name the checkpoint by them too.
    """

    path: Path
    behavior: str
    step: int
    serial: int
    is_numbered: bool
    is_best: bool
    reward: float | None
    counters: dict[str, Any]
    spec: BehaviorSpec
    settings: dict[str, Any]
    files: Mapping[str, int]
    checksum: str
    due_at: Sequence[int] = ()

    def verify(self, *, replay: bool = True) -> None:
        """Raises DamagedError unless every file is as it was written, a replay's blocks apart."""
        for name in self._present_files():
            if replay or name != REPLAY:
                verify_file(self.path / name, self.files[name])

    def read_variables(self) -> dict[str, np.ndarray]:
        try:
            return with_branches_joined(_with_missed_rows(variable_files.read_variables(self.path)))
        except OSError as error:
            raise unreadable(self.path, error) from error

    def read_arrays(self) -> dict[str, np.ndarray]:
        """Without the replay, if that has been pruned."""
        arrays = (
            with_branches_joined(read_arrays(self.path / ARRAYS)) if ARRAYS in self.files else {}
        )
        return arrays | (read_replay(self) if REPLAY in self._present_files() else {})

    def _present_files(self) -> list[str]:
        names = (name for name in self.files if not is_block(name))
        return [name for name in names if name != REPLAY or (self.path / name).exists()]


def _with_missed_rows(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1 has one count for all of a normalizer's readings: none of them has missed a row."""
    missed = {
        name.removesuffix("variance") + "missed": np.zeros(value.shape, np.int64)
        for name, value in values.items()
        # Keras' own layers with such variables, in a user's encoder, keep them in float32.
        if name.endswith("/variance") and value.dtype == np.float64
        if name.removesuffix("variance") + "count" in values
    }
    return missed | values


def write_checkpoint(
    folder: Path,
    state: BehaviorState,
    writer: variable_files.VariableWriter,
    *,
    previous: SavedBehavior | None = None,
    behavior: str,
    serial: int,
    is_numbered: bool,
    is_best: bool,
    due_at: Sequence[int] = (),
) -> str:
    """Fills the empty `folder`, forces it to the disk, and returns a checksum that covers all."""
    writer.write(state.variables, folder)
    names = list(variable_files.FILE_NAMES)
    replay = {key: array for key, array in state.arrays.items() if key.startswith(REPLAY_PREFIX)}
    others = {key: array for key, array in state.arrays.items() if key not in replay}
    if others:
        write_arrays(folder / ARRAYS, others)
        names.append(ARRAYS)
    sync_tree(folder)
    files = {name: file_checksum(folder / name) for name in names}
    files |= write_replay(folder, replay, previous)
    description = {
        "behavior": behavior,
        "step": state.step,
        "serial": serial,
        "is_numbered": is_numbered,
        "is_best": is_best,
        "due_at": list(due_at),
        "reward": state.reward,
        "files": files,
        "spec": state.spec.to_json(),
        "settings": state.settings,
        "counters": state.counters,
    }
    return write_document(folder / DESCRIPTION, description)


def mark_as_best(folder: Path, score: Mapping[str, Any]) -> None:
    """For a checkpoint whose score came after it was written. Nothing else in it changes."""
    write_document(folder / BEST_MARK, score)


def open_checkpoint(folder: Path) -> SavedBehavior:
    """Reads the description only; `verify` checks the other files."""
    content, checksum = read_document(folder / DESCRIPTION)
    try:
        if (folder / BEST_MARK).exists():
            score = {"score": read_document(folder / BEST_MARK).content}
            content |= {"is_best": True, "counters": content.get("counters", {}) | score}
        return _CONVERTER.structure(content | {"path": folder, "checksum": checksum}, SavedBehavior)
    except (TypeError, cattrs.BaseValidationError) as error:
        raise DamagedError(f"{folder / DESCRIPTION} does not describe a checkpoint.") from error
