"""Windows cannot replace a file that a program holds open, so the new model goes beside it."""

import contextlib
import itertools
import logging
import re
from pathlib import Path

from kerasrl.files import write_atomically

logger = logging.getLogger(__name__)

_BESIDE = re.compile(r"(.+)\.new[0-9]*\.onnx", re.DOTALL)


def write_model(path: Path, content: bytes) -> None:
    """Writes `A.onnx`, or else `A.new.onnx`, which goes once `A.onnx` can be written again."""
    numbers = itertools.chain([""], itertools.count(2))
    others = (path.with_suffix(f".new{number}.onnx") for number in numbers)
    for target in itertools.chain([path], filter(is_beside, others)):
        try:
            write_atomically(target, content)
            break
        except PermissionError:
            if not target.is_file():
                raise
    if target != path:
        logger.warning(
            "%s is open in another program, or read-only, so it keeps an older model. The new "
            "one is beside it, as %s.",
            path,
            target.name,
        )
    for outdated in set(_models_beside(path)) - {target}:
        with contextlib.suppress(OSError):
            outdated.unlink()


def newest_model(path: Path) -> Path:
    """Where the model that was last written for `path` lies."""
    if beside := _models_beside(path):
        return max(filter(Path.exists, [*beside, path]), key=lambda x: x.stat().st_mtime_ns)
    return path


def is_beside(path: Path) -> bool:
    """False for the model of a behavior that is itself called `A.new`, which has a folder."""
    return bool(_BESIDE.fullmatch(path.name)) and not path.with_suffix("").is_dir()


def meant_path(path: Path) -> Path:
    """The path that a model was written for, whether it lies there or beside it."""
    return path.with_name(_BESIDE.sub(r"\1.onnx", path.name)) if is_beside(path) else path


def _models_beside(path: Path) -> list[Path]:
    candidates = filter(is_beside, path.parent.glob("*.new*.onnx"))
    return [other for other in candidates if meant_path(other).name == path.name]
