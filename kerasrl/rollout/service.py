"""Serves a worker to another process, which sends it only what has changed.

Plans, weights, normalizers and samplers outlast one request. Each travels once, and later requests
refer to it by a key.
"""

import io
import logging
import logging.handlers
import pickle
import queue
import sys
import traceback
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle

from kerasrl.envs.kinds import find_kind
from kerasrl.envs.protocol import EnvRecipe, remarks
from kerasrl.errors import ConfigError, EditorStoppedError, KerasRLError
from kerasrl.rollout.pool import open_worker
from kerasrl.rollout.requests import Rollout, RolloutRequest
from kerasrl.system.machine import describe_lack_of_memory
from kerasrl.system.plugins import user_code

if TYPE_CHECKING:
    from kerasrl.rollout.worker import Worker

# Each worker gets one core, so the libraries that a game may use get one thread.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_RECORD_FIELDS = tuple(vars(logging.makeLogRecord({})))


class Delta(NamedTuple):
    """One request, for a receiver that has decoded the request before it."""

    request: bytes  # pickled, with a key in place of each part
    new_parts: dict[int, Any]  # by key; those that the request before did not use


class Launch(NamedTuple):
    """All that a service starts from. It unpickles the recipe itself, to report a failure."""

    recipe: bytes
    number: int
    log_level: int

    @staticmethod
    def of(recipe: EnvRecipe, number: int) -> "Launch":
        try:
            pickled = cloudpickle.dumps((recipe, _registry_entries(recipe)))
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"The environment's factory or env_kwargs cannot be sent to a worker: {error}. "
                "Make such objects inside the factory, or use num_envs: 1 without threaded."
            ) from error
        return Launch(pickled, number, logging.getLogger("kerasrl").getEffectiveLevel())


class ServiceReply(NamedTuple):
    """A service's message to the trainer. `outcome` is None while its collect goes on."""

    outcome: Rollout | Exception | None = None
    exchanges: int = 0
    logs: tuple[logging.LogRecord, ...] = ()
    rest: Rollout | None = None  # what was played before the Editor stopped


class Service:
    """Runs one worker for a remote pool. Any thread may call `report` and `interrupt`."""

    def __init__(self, launch: Launch) -> None:
        self._logs: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.getLogger().addHandler(logging.handlers.QueueHandler(self._logs))
        logging.getLogger("kerasrl").setLevel(launch.log_level)
        self._decoder = DeltaDecoder()
        self._worker: Worker | None = None
        self._failure: Exception | None = None
        try:
            with user_code("Loading the environment's factory in a worker"):
                recipe, entries = pickle.loads(launch.recipe)
            for (package, registry), entry in entries:  # Unpickling it has imported the package.
                getattr(sys.modules[package], registry).setdefault(entry.id, entry)
            remarks.disabled = recipe.worker_id > 0
            self._worker = open_worker(recipe, launch.number)
        except Exception as error:
            self._failure = _portable(error)

    def collect(self, delta: Delta) -> ServiceReply:
        if self._worker is None:
            return self.report(self._failure)
        try:
            return self.report(self._worker.collect(self._decoder.decode(delta)))
        except EditorStoppedError as error:
            return self.report(error)._replace(rest=self._worker.deliver_rest())
        except Exception as error:
            return self.report(_portable(error))

    def report(self, outcome: Rollout | Exception | None = None) -> ServiceReply:
        logs = []
        try:
            while True:
                logs.append(_without_extras(self._logs.get_nowait()))
        except queue.Empty:
            return ServiceReply(outcome, self._worker.exchanges if self._worker else 0, tuple(logs))

    def interrupt(self) -> None:
        if self._worker:
            self._worker.interrupt()

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def _registry_entries(recipe: EnvRecipe) -> list[tuple[tuple[str, str], Any]]:
    """Returns the game's ids that the user's script registered, which a worker lacks."""
    env_path = recipe.settings.env_path
    kind = find_kind(env_path)
    wanted = (env_path or "").removeprefix(kind.prefix)
    return [
        ((package, registry), entry)
        for package, registry in kind.registries
        for entry in getattr(sys.modules.get(package), registry, {}).values()
        if wanted in (entry.id, entry.id.rpartition("/")[2], entry.id.rpartition("-v")[0])
    ]


def _without_extras(record: logging.LogRecord) -> logging.LogRecord:
    """Copies a log record without its `extra` values, which may not pickle."""
    return logging.makeLogRecord({name: getattr(record, name) for name in _RECORD_FIELDS})


def _portable(error: Exception) -> Exception:
    """Returns an error that can be pickled, with its traceback as text."""
    if detail := describe_lack_of_memory(error):
        return MemoryError(f"{detail}, in a worker")
    if isinstance(error, KerasRLError):
        return error
    return RuntimeError("A worker failed:\n" + "".join(traceback.format_exception(error)))


class DeltaEncoder:
    """Encodes requests. Its deltas must all reach one decoder, in order."""

    def __init__(self) -> None:
        self._sent: dict[int, object] = {}  # A key is an id, which is not reused while it is held.

    def encode(self, request: RolloutRequest) -> Delta:
        parts = {id(part): part for part in _lasting_parts(request)}
        new_parts = {key: part for key, part in parts.items() if key not in self._sent}
        self._sent = parts

        file = io.BytesIO()
        _KeyPickler(file, parts).dump(request)
        return Delta(file.getvalue(), new_parts)


class DeltaDecoder:
    """Decodes requests. An unchanged part is the same object, so `is` tells what changed."""

    def __init__(self) -> None:
        self._received: dict[int, object] = {}

    def decode(self, delta: Delta) -> RolloutRequest:
        unpickler = _KeyUnpickler(io.BytesIO(delta.request), self._received | delta.new_parts)
        request: RolloutRequest = unpickler.load()
        self._received = unpickler.used_parts  # The encoder has forgotten the others too.
        return request


def _lasting_parts(request: RolloutRequest) -> list[object]:
    parts: list[object] = [*request.plans.values(), *request.parameters.values()]
    for team in request.teams.values():
        parts += [team.weights, team.normalizer]
        if team.explorer and team.explorer.weights:
            parts.append(team.explorer.weights)
    return parts


class _KeyPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, parts: dict[int, object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._parts = parts

    def persistent_id(self, value: object) -> int | None:
        return id(value) if id(value) in self._parts else None


class _KeyUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, parts: dict[int, object]) -> None:
        super().__init__(file)
        self._parts = parts
        self.used_parts: dict[int, object] = {}

    def persistent_load(self, key: int) -> object:
        return self.used_parts.setdefault(key, self._parts[key])
