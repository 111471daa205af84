"""Opens the checkpoints of `mlagents-learn` 1.x, without PyTorch and without running their code.

The file is a zip archive of one pickle and the raw bytes of each tensor's storage. The pickle is
interpreted here, by a machine that can make only plain containers and NumPy arrays. Even a
restricted `pickle.Unpickler` would let a file set attributes and allocate without bound.
"""

import contextlib
import logging
import math
import pickletools
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.errors import ConfigError
from kerasrl.settings import BehaviorSettings, settings_to_dict
from kerasrl.store.checkpoint import SavedBehavior
from kerasrl.store.events import read_curves
from kerasrl.store.folder import RunFolder
from kerasrl.store.originals import NEWEST

logger = logging.getLogger(__name__)

ACTOR, Q_NETWORK, POCA_ADAM = "Policy", "Optimizer:q_network", "Optimizer:adam"
_RATING, _LESSON = "Self-play/ELO", "Environment/Lesson Number/"
_REWARD, _GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"
_TEMPERATURES = ("Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff")

MAX_TENSOR_BYTES = 4 * 2**30  # All tensors together.
MAX_PICKLE_BYTES = 4 * 2**20  # Names and shapes only: a large run's take 0.1 MiB.
MAX_RANK = 8


class _Global(NamedTuple):
    module: str
    name: str


_ORDERED_DICT = _Global("collections", "OrderedDict")
_TENSOR = _Global("torch._utils", "_rebuild_tensor_v2")
_STORAGE_TYPES = {
    _Global("torch", "FloatStorage"): "<f4",
    _Global("torch", "DoubleStorage"): "<f8",
    _Global("torch", "HalfStorage"): "<f2",
    _Global("torch", "LongStorage"): "<i8",
    _Global("torch", "IntStorage"): "<i4",
}
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_ITEM_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
# What zipfile, pickletools, NumPy and the machine's own stack raise over damaged bytes.
_DAMAGE = (
    zipfile.BadZipFile,
    ArithmeticError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def open_torch_checkpoint(
    path: Path, behavior: str, today: BehaviorSettings, originals: RunFolder | None = None
) -> SavedBehavior:
    """Describes a .pt file, with what the curves and the status file tell of its moment.

    The file lists neither its scene nor its settings, so `spec` is empty, and the settings are
    today's unless the file shows otherwise. The counters add "lessons" and "temperatures".

    Args:
        originals: The run as ML-Agents left it, whose status file is more exact than its curves.
    """
    modules = read_modules(path)
    step = _step(modules)
    if originals and step is None:
        raise not_a_checkpoint(path, "it holds no step count")
    charted = {
        tag: earlier[-1]
        for tag, points in read_curves(path.parent).items()
        if (earlier := [point.value for point in points if point.step <= (step or 0)])
    }
    # A run that was killed leaves no status, or that of an earlier end.
    status = originals.read_status() if originals else {}
    ended_at = _number(status, behavior, "final_checkpoint", "steps")
    stated = _stated(status, behavior) if ended_at == step or path.name == NEWEST else {}
    facts = charted | stated if ended_at == step else stated | charted
    has_learned = any(isinstance(x, Mapping) and x.get("state") for x in modules.values())
    counters = {
        # ML-Agents does not count its updates, and what matters is whether there were any.
        "learner": {"updates": int(has_learned)},
        "league": {"elo": facts[_RATING]} if _RATING in facts else {},
        "lessons": {x.removeprefix(_LESSON): n for x, n in facts.items() if x.startswith(_LESSON)},
        "temperatures": [facts.get(tag, 0.0) for tag in _TEMPERATURES],
    }
    return SavedBehavior(
        path=path,
        behavior=behavior,
        step=step or 0,
        serial=0,
        is_numbered=True,
        is_best=False,
        reward=charted[_REWARD] + charted.get(_GROUP_REWARD, 0.0) if _REWARD in charted else None,
        counters=counters,
        spec=BehaviorSpec((), ActionSpec(0)),
        settings=_settings(modules, today),
        files={},
        checksum="",
    )


def choose_torch_file(files: Mapping[int | None, Path], step: int | None) -> Path:
    """Returns a behavior's newest whole file, or the one that is nearest to `step`.

    ML-Agents writes over `checkpoint.pt` in place, so a kill can tear it.
    """
    numbered = sorted((x for x in files if x is not None), reverse=True)
    if step is not None and numbered:
        return files[min(numbered, key=lambda other: abs(other - step))]
    paths, problems = [files[x] for x in (None, *numbered) if x in files], []
    for path in paths:
        try:
            read_modules(path)
        except ConfigError as error:
            problems.append(error)
            continue
        if problems:
            logger.warning("%s is damaged. Falling back to %s.", paths[0], path.name)
        return path
    raise problems[0]


def read_modules(path: Path) -> dict[str, Any]:
    """Returns the content of a .pt file. Raises ConfigError unless it holds an actor."""
    modules = read_torch_file(path)
    if not isinstance(modules, dict) or ACTOR not in modules:
        raise not_a_checkpoint(path, "it holds no policy")
    if not isinstance(modules[ACTOR], dict) or not all(
        isinstance(key, str) and isinstance(x, np.ndarray) for key, x in modules[ACTOR].items()
    ):
        raise not_a_checkpoint(path, "its policy is no dictionary of tensors")
    return modules


def not_a_checkpoint(path: Path, reason: str) -> ConfigError:
    return ConfigError(
        f"{path} is not a checkpoint of mlagents-learn 1.x: {reason}. Use another of the run's "
        ".pt files, or move this one out of the run."
    )


def _step(modules: Mapping[str, Any]) -> int | None:
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
        (step,) = modules["global_step"].values()
        return max(int(step.item()), 0)
    return None


def _settings(modules: Mapping[str, Any], today: BehaviorSettings) -> dict[str, Any]:
    """Returns today's settings, but for what the file shows or ML-Agents cannot have had."""
    settings = settings_to_dict(today)
    was = "sac" if Q_NETWORK in modules else "poca" if POCA_ADAM in modules else "ppo"
    if was != today.trainer_type:
        settings = {key: settings[key] for key in ("network_settings", "reward_signals")}
    network = settings["network_settings"] | {"activation": "swish", "encoders": {}}
    if "action_model._continuous_distribution.log_sigma" in modules[ACTOR]:
        network["unscaled_actions"] = False
    return settings | {"trainer_type": was, "network_settings": network}


def _stated(status: Mapping[str, Any], behavior: str) -> dict[str, float]:
    """Returns the status under the tags that chart the same things."""
    stated = {_LESSON + name: _number(status, name, "lesson_num") for name in status}
    stated[_RATING] = _number(status, behavior, "elo")
    return {tag: value for tag, value in stated.items() if value is not None}


def _number(data: Any, *keys: str) -> float | None:
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data if isinstance(data, int | float) and math.isfinite(data) else None


def read_torch_file(path: Path) -> Any:
    """Returns a .pt file's value, with arrays for tensors. Takes no more RAM than the file's size.

    Raises:
        ConfigError: The file is unreadable or too large, or holds anything else.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            return _StateDictReader(archive, path.stat().st_size).load()
    except _DAMAGE as error:
        raise ConfigError(
            f"{path} cannot be read as a PyTorch checkpoint: {error}. "
            "Use a whole .pt file that mlagents-learn 1.x wrote."
        ) from None


class _StateDictReader:
    """Interprets the part of pickle protocol 2 that a dictionary of state dicts needs."""

    def __init__(self, archive: zipfile.ZipFile, file_size: int) -> None:
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if len(pickles) != 1:
            raise ValueError("it does not hold exactly one data.pkl")
        self._archive = archive
        self._folder = pickles[0].removesuffix("data.pkl")
        self._bytes_left = min(file_size, MAX_TENSOR_BYTES)
        self._storages: dict[str, np.ndarray] = {}
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def load(self) -> Any:
        for opcode, argument, _ in pickletools.genops(self._read("data.pkl", MAX_PICKLE_BYTES)):
            self._execute(opcode.name, argument)
        return self._stack.pop()

    def _execute(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case "PROTO" | "STOP":
                pass
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if opcode == "EMPTY_DICT" else [])
            case "MARK":
                self._marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take_items(opcode)))
            case "APPEND" | "APPENDS":
                items = self._take_items(opcode)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._take_items(opcode)
                if not all(isinstance(key, str | int) for key in items[::2]):
                    raise ValueError("a key is neither text nor an integer")
                dict.update(stack[-1], zip(items[::2], items[1::2], strict=True))
            case "GLOBAL":
                stack.append(_allowed_global(*argument.split(" ")))
            case "BINPERSID":
                stack.append(self._storage(*stack.pop()))
            case "REDUCE":
                arguments = stack.pop()
                stack.append(_construct(stack.pop(), arguments))
            case "BUILD":
                stack.pop()  # A state dict's attributes: the versions of its modules.
            case _:
                raise ValueError(f"it uses the pickle instruction {opcode}, which is not allowed")

    def _take_items(self, opcode: str) -> list[Any]:
        start = -_ITEM_COUNTS[opcode] if opcode in _ITEM_COUNTS else self._marks.pop()
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _storage(self, _tag: Any, kind: Any, key: Any, _device: Any, _size: Any) -> np.ndarray:
        if not isinstance(kind, _Global) or not isinstance(key, str):
            raise ValueError("a tensor's storage is malformed")
        if key not in self._storages:
            data = self._read(f"data/{key}", self._bytes_left)
            self._bytes_left -= len(data)
            self._storages[key] = np.frombuffer(data, _STORAGE_TYPES[kind])
        return self._storages[key]

    def _read(self, name: str, limit: int) -> bytes:
        entry = self._archive.getinfo(self._folder + name)
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError("its contents are compressed, which PyTorch never does")
        if max(entry.file_size, entry.compress_size) > limit:
            raise ValueError(f"{name} has {entry.file_size:,} bytes, and the limit is {limit:,}")
        return self._archive.read(entry)


def _allowed_global(module: str, name: str) -> _Global:
    found = _Global(module, name)
    if found not in (_ORDERED_DICT, _TENSOR, *_STORAGE_TYPES):
        raise ValueError(
            f"it asks for {module}.{name}, and only tensors and containers are allowed"
        )
    return found


def _construct(maker: Any, arguments: Any) -> Any:
    if isinstance(maker, _Global) and isinstance(arguments, tuple):
        if maker == _ORDERED_DICT and not arguments:
            return {}
        if maker == _TENSOR:
            return _tensor(*arguments[:4])
    raise ValueError("it makes something that is neither a tensor nor a container")


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any) -> np.ndarray:
    """Returns a view of `storage`. Offset and strides count elements."""
    if not (
        isinstance(storage, np.ndarray)
        and isinstance(shape, tuple)
        and isinstance(strides, tuple)
        and len(shape) == len(strides) <= MAX_RANK
        and all(isinstance(n, int) and 0 <= n < 2**40 for n in (offset, *shape, *strides))
    ):
        raise ValueError("a tensor is malformed")
    if 0 in shape:
        return np.zeros(shape, storage.dtype)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if max(last + 1, math.prod(shape)) > storage.size:
        raise ValueError(f"a tensor of shape {list(shape)} is larger than its data")
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [s * size for s in strides])
