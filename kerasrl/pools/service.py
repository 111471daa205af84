"""A worker as another process sees it. Subprocesses and Ray actors both wrap this."""

import logging
import logging.handlers
import pickle
import queue
import sys
import traceback
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle

from kerasrl.acting.orders import Delivery
from kerasrl.envs.kinds import find_kind
from kerasrl.envs.protocol import EnvRecipe, remarks
from kerasrl.errors import ConfigError, EditorStoppedError, KerasRLError
from kerasrl.out_of_memory import describe_lack_of_memory
from kerasrl.plugins import user_code
from kerasrl.pools.deltas import Delta, DeltaDecoder
from kerasrl.pools.workers import open_worker

if TYPE_CHECKING:
    from kerasrl.acting.worker import Worker

# Each worker gets one core, so the libraries that a game may use get one thread.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_RECORD_FIELDS = tuple(vars(logging.makeLogRecord({})))


class Launch(NamedTuple):
    """All that a service starts from. The recipe is pickled, so that it can report a failure."""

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


class Report(NamedTuple):
    """What a service has to say. `outcome` is None while its collect goes on."""

    outcome: Delivery | Exception | None = None
    exchanges: int = 0
    logs: tuple[logging.LogRecord, ...] = ()
    rest: Delivery | None = None  # what was played before the Editor stopped


class Service:
    """`report` and `interrupt` may be called from other threads than `collect`."""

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

    def collect(self, delta: Delta) -> Report:
        if self._worker is None:
            return self.report(self._failure)
        try:
            return self.report(self._worker.collect(self._decoder.decode(delta)))
        except EditorStoppedError as error:
            return self.report(error)._replace(rest=self._worker.deliver_rest())
        except Exception as error:
            return self.report(_portable(error))

    def report(self, outcome: Delivery | Exception | None = None) -> Report:
        logs = []
        try:
            while True:
                logs.append(_without_extras(self._logs.get_nowait()))
        except queue.Empty:
            return Report(outcome, self._worker.exchanges if self._worker else 0, tuple(logs))

    def interrupt(self) -> None:
        if self._worker:
            self._worker.interrupt()

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def _registry_entries(recipe: EnvRecipe) -> list[tuple[tuple[str, str], Any]]:
    """A worker does not run the user's script, so it lacks the ids that the script registered."""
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
    """A caller's `extra` values may not pickle."""
    return logging.makeLogRecord({name: getattr(record, name) for name in _RECORD_FIELDS})


def _portable(error: Exception) -> Exception:
    """Pickling drops a traceback, and fails on some exceptions altogether."""
    if detail := describe_lack_of_memory(error):
        return MemoryError(f"{detail}, in a worker")
    if isinstance(error, KerasRLError):
        return error
    return RuntimeError("A worker failed:\n" + "".join(traceback.format_exception(error)))
