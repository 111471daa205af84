"""Writes and opens one behavior's checkpoint: a folder that needs nothing outside it.

Variables are saved by name, because TensorFlow's own walk through objects silently skips Keras
layers, and files an optimizer's state by position.
"""

import contextlib
import errno
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import cattrs
import numpy as np

from kerasrl.data.specs import BehaviorSpec
from kerasrl.store.formats import (
    DamagedError,
    file_checksum,
    read_arrays,
    read_document,
    unreadable,
    verify_file,
    write_arrays,
    write_document,
)
from kerasrl.store.manifests import BEST_MARK
from kerasrl.store.replay_files import REPLAY, ReplayWriter, is_block
from kerasrl.system.files import scratch_folder, suits_tensorflow, sync_tree

if TYPE_CHECKING:
    import tensorflow as tf

DESCRIPTION, ARRAYS = "checkpoint.json", "arrays.npz"
_PREFIX = "variables"
FILE_NAMES = (f"{_PREFIX}.index", f"{_PREFIX}.data-00000-of-00001")
DATA_FILES = (*FILE_NAMES, ARRAYS, REPLAY)

_KEY = re.compile(r"variables/(.*)/\.ATTRIBUTES/VARIABLE_VALUE", re.DOTALL)
# Also in the names of an optimizer's slots and of snapshots, but not inside a user's encoder.
_OF_BRANCH = re.compile(r"(?!.*/encoder/)(.*/head/)branch_([0-9]{1,9})(/.*)")
_CONVERTER = cattrs.Converter()
_CONVERTER.register_structure_hook(BehaviorSpec, lambda data, _: BehaviorSpec.from_json(data))


@attrs.frozen(eq=False)
class BehaviorState:
    """All that a behavior needs to go on.

    Attributes:
        counters: Anything that JSON can hold.
        reward: The recent mean reward, if an episode has ended.
        learner_version: The version of the learner's `LearnerState`.
        replay: It stays only in the behavior's newest two checkpoints, and only if it fits.
    """

    step: int = attrs.field(converter=int)
    variables: Mapping[str, "tf.Variable"]
    counters: dict[str, Any]
    arrays: Mapping[str, np.ndarray]
    spec: BehaviorSpec
    settings: dict[str, Any]
    reward: float | None = attrs.field(default=None, converter=attrs.converters.optional(float))
    learner_version: int = 1
    replay: ReplayWriter | None = None


@attrs.frozen(kw_only=True)
class SavedBehavior:
    """A checkpoint on disk. Its variables and arrays are read when asked for.

    Attributes:
        serial: The number of the save that wrote it. Higher is newer, whatever the step.
        files: Each file's CRC-32.
        due_at: The multiples of `checkpoint_interval` that it was made for. A round of play
            overshoots them, but users name the checkpoint by them too.
        mlagents_checksum: The checksum that ML-Agents' `checkpoint.pt` beside it had, or 0.
            None in earlier formats.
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
    learner_version: int = 1
    mlagents_checksum: int | None = None

    @property
    def is_mlagents(self) -> bool:
        """Whether `path` is a .pt file of ML-Agents'."""
        return self.path.suffix == ".pt" and not self.files

    @property
    def score(self) -> Mapping[str, Any]:
        """The score that made it the best. Earlier formats have only the mean reward."""
        return self.counters.get("score", {"reward": self.reward})

    def verify(self) -> None:
        """Raises DamagedError unless every file but the replay's is as it was written."""
        for name, checksum in self.files.items():
            if name != REPLAY and not is_block(name):
                verify_file(self.path / name, checksum)

    def read_variables(self) -> dict[str, np.ndarray]:
        try:
            return with_branches_joined(_with_missed_rows(_read_variables(self.path)))
        except OSError as error:
            raise unreadable(self.path, error) from error

    def read_arrays(self) -> dict[str, np.ndarray]:
        return with_branches_joined(read_arrays(self.path / ARRAYS)) if ARRAYS in self.files else {}


class VariableWriter:
    """Writes one behavior's variables, time after time."""

    def __init__(self) -> None:
        self._identities: dict[str, int] = {}
        self._checkpoint: tf.train.Checkpoint | None = None

    def write(self, variables: Mapping[str, "tf.Variable"], folder: Path) -> None:
        """Writes a TensorFlow checkpoint into `folder`. Raises OSError if the disk refuses."""
        import tensorflow as tf

        # A Checkpoint caches its object graph, which halves the time of later writes.
        identities = {name: id(variable) for name, variable in variables.items()}
        if self._checkpoint is None or identities != self._identities:
            self._checkpoint = tf.train.Checkpoint(variables=dict(variables))
            self._identities = identities
        with _reachable(folder) as place:
            try:
                self._checkpoint.write(str(place / _PREFIX))
            except tf.errors.OpError as error:
                is_full = isinstance(error, tf.errors.ResourceExhaustedError)
                raise OSError(errno.ENOSPC if is_full else errno.EIO, _reason(error)) from error
            _copy_files(place, folder)


def write_checkpoint(
    folder: Path,
    state: BehaviorState,
    writer: VariableWriter,
    *,
    previous: SavedBehavior | None = None,
    behavior: str,
    serial: int,
    is_numbered: bool,
    is_best: bool,
    due_at: Sequence[int] = (),
    mlagents_checksum: int | None = None,
) -> str:
    """Fills the empty `folder`, forces it to the disk, and returns a checksum that covers all."""
    if state.replay:
        state.replay.write_ahead(is_saving=True)
    writer.write(state.variables, folder)
    names = list(FILE_NAMES)
    if state.arrays:
        write_arrays(folder / ARRAYS, state.arrays)
        names.append(ARRAYS)
    sync_tree(folder)
    files = {name: file_checksum(folder / name) for name in names}
    files |= state.replay.write(folder, previous) if state.replay else {}
    description = {
        "behavior": behavior,
        "step": state.step,
        "serial": serial,
        "is_numbered": is_numbered,
        "is_best": is_best,
        "due_at": list(due_at),
        "learner_version": state.learner_version,
        "mlagents_checksum": mlagents_checksum,
        "reward": state.reward,
        "files": files,
        "spec": state.spec.to_json(),
        "settings": state.settings,
        "counters": state.counters,
    }
    return write_document(folder / DESCRIPTION, description)


def open_checkpoint(folder: Path) -> SavedBehavior:
    """Reads a checkpoint's description. `verify` checks its other files."""
    content, checksum = read_document(folder / DESCRIPTION)
    try:
        if (folder / BEST_MARK).exists():
            score = {"score": read_document(folder / BEST_MARK).content}
            content |= {"is_best": True, "counters": content.get("counters", {}) | score}
        return _CONVERTER.structure(content | {"path": folder, "checksum": checksum}, SavedBehavior)
    except (TypeError, cattrs.BaseValidationError) as error:
        raise DamagedError(f"{folder / DESCRIPTION} does not describe a checkpoint.") from error


def with_branches_joined(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Joins the output layers that format 1 and ML-Agents have for each discrete branch.

    Layers that do not fit side by side stay as they are, for the caller to report.
    """
    layers: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for found in filter(None, map(_OF_BRANCH.fullmatch, arrays)):
        layers[f"{found[1]}choices{found[3]}"].append((int(found[2]), found[0]))
    joined = dict(arrays)
    for name, parts in layers.items():
        names = [part for _, part in sorted(parts)]
        rows = {arrays[part].shape[:-1] for part in names}
        if len(rows) == 1 and all(arrays[part].ndim for part in names):
            joined[name] = np.concatenate([joined.pop(part) for part in names], axis=-1)
    return joined


def _with_missed_rows(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adds the normalizers' `missed` counts, which format 1 lacks, as zeros."""
    missed = {
        name.removesuffix("variance") + "missed": np.zeros(value.shape, np.int64)
        for name, value in values.items()
        # Keras' own layers with such variables, in a user's encoder, keep them in float32.
        if name.endswith("/variance") and value.dtype == np.float64
        if name.removesuffix("variance") + "count" in values
    }
    return missed | values


def _read_variables(folder: Path) -> dict[str, np.ndarray]:
    """Reads a TensorFlow checkpoint, by name. Raises OSError if that fails."""
    import tensorflow as tf

    with _reachable(folder) as place:
        _copy_files(folder, place)
        try:
            reader = tf.train.load_checkpoint(str(place / _PREFIX))
            keys = map(_KEY.fullmatch, sorted(reader.get_variable_to_shape_map()))
            values = {_name(key[1]): np.asarray(reader.get_tensor(key[0])) for key in keys if key}
        except tf.errors.OpError as error:
            raise OSError(_reason(error)) from error
        del reader  # Windows cannot delete a file that is open.
    return values


def _name(escaped: str) -> str:
    """Unescapes a key, in which TensorFlow writes "." as ".." and "/" as ".S"."""
    return re.sub(r"\.([.S])", lambda match: "/" if match[1] == "S" else ".", escaped)


def _reason(error: "tf.errors.OpError") -> str:
    """Returns the system's own message, without the operation and the path around them."""
    return re.sub(r"\s*\[Op:.*", "", error.message, flags=re.DOTALL).rpartition("; ")[2]


@contextlib.contextmanager
def _reachable(folder: Path) -> Iterator[Path]:
    """Yields `folder` if TensorFlow can use its path, and otherwise a temporary folder."""
    if suits_tensorflow(folder):
        yield folder.absolute()
    else:
        with scratch_folder() as scratch:
            yield scratch


def _copy_files(source: Path, target: Path) -> None:
    if source.absolute() != target.absolute():
        for name in FILE_NAMES:
            shutil.copyfile(source / name, target / name)
