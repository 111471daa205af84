"""A flat map of variables, as the two files of a `tf.train.Checkpoint`.

The map is explicit because TensorFlow's own walk through objects skips Keras layers without a
word, and files an optimizer's state by position.
"""

import contextlib
import errno
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kerasrl.scratch import scratch_folder, suits_tensorflow

if TYPE_CHECKING:
    import tensorflow as tf

_PREFIX = "variables"
FILE_NAMES = (f"{_PREFIX}.index", f"{_PREFIX}.data-00000-of-00001")

_KEY = re.compile(r"variables/(.*)/\.ATTRIBUTES/VARIABLE_VALUE", re.DOTALL)


class VariableWriter:
    """Writes one behavior's variables, time after time."""

    def __init__(self) -> None:
        self._identities: dict[str, int] = {}
        self._checkpoint: tf.train.Checkpoint | None = None

    def write(self, variables: Mapping[str, "tf.Variable"], folder: Path) -> None:
        """Raises OSError if the disk refuses."""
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


def read_variables(folder: Path) -> dict[str, np.ndarray]:
    """Raises OSError if the files cannot be read."""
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
    """In its keys TensorFlow writes "." as ".." and "/" as ".S"."""
    return re.sub(r"\.([.S])", lambda match: "/" if match[1] == "S" else ".", escaped)


def _reason(error: "tf.errors.OpError") -> str:
    """The system's own words, without the operation and the path around them."""
    return re.sub(r"\s*\[Op:.*", "", error.message, flags=re.DOTALL).rpartition("; ")[2]


@contextlib.contextmanager
def _reachable(folder: Path) -> Iterator[Path]:
    """`folder` if TensorFlow can use its path, and otherwise a temporary folder that it can."""
    if suits_tensorflow(folder):
        yield folder.absolute()
    else:
        with scratch_folder() as scratch:
            yield scratch


def _copy_files(source: Path, target: Path) -> None:
    if source.absolute() != target.absolute():
        for name in FILE_NAMES:
            shutil.copyfile(source / name, target / name)
