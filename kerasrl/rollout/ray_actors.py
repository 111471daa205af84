"""Runs workers as Ray actors. Only a run with `ray_address` imports this."""

import contextlib
import gc
import logging
import os
import pickle
import queue
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kerasrl.errors import ConfigError, EnvCrashError, EnvError
from kerasrl.rollout.remote_pool import CLOSE_SECONDS, REPORT_SECONDS
from kerasrl.rollout.requests import BehaviorPlan, Weights
from kerasrl.rollout.service import ONE_THREAD, Delta, Launch, Service, ServiceReply
from kerasrl.system.background import Executor

logger = logging.getLogger(__name__)

# Ray's native handler takes SIGTERM for a crash. The setting is read as Ray is imported.
os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")

try:
    import ray
except ModuleNotFoundError as missing:
    raise ConfigError("--ray-address needs Ray. Run: pip install ray") from missing

PLACEMENT_WARNING_SECONDS = 30.0


class RayActors:
    """The Host on a Ray cluster."""

    def __init__(self, address: str) -> None:
        self._connection = RayConnection(address)
        self._actor_class = ray.remote(_RayWorker).options(
            num_cpus=1,
            max_concurrency=4,  # the opening, a collect, a report and the close
            scheduling_strategy="SPREAD",
            runtime_env={"env_vars": ONE_THREAD},
        )
        self._stored: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()

    def start(self, launch: Launch, tell: Callable[[ServiceReply], None]) -> "RayLink":
        return RayLink(self._actor_class.remote(launch), self._store, tell)

    def close(self) -> None:
        self._stored.clear()
        self._connection.close()

    def _store(self, part: object) -> object:
        """Puts a plan or weights into the object store once, for all workers, while it is used."""
        if not isinstance(part, BehaviorPlan | Weights):
            return part
        if part not in self._stored:
            self._stored[part] = ray.put(part)
        return self._stored[part]


class RayLink:
    """The trainer's end of one actor. A thread of its own waits for the answers."""

    def __init__(
        self, actor: Any, store: Callable[[object], object], tell: Callable[[ServiceReply], None]
    ) -> None:
        self._actor, self._store, self._tell = actor, store, tell
        self._deltas: queue.SimpleQueue[Delta | None] = queue.SimpleQueue()
        self._placed = self._closed = False
        self._thread = threading.Thread(target=self._watch, name="kerasrl-ray", daemon=True)
        self._thread.start()

    def send(self, delta: Delta) -> None:
        parts = {key: self._store(part) for key, part in delta.new_parts.items()}
        self._deltas.put(Delta(delta.request, parts))

    def is_placed(self) -> bool:
        return self._placed

    def close(self, *, patiently: bool) -> None:
        self._closed = True
        self._deltas.put(None)
        if patiently and self._placed:
            with contextlib.suppress(ray.exceptions.RayError):
                ray.get(self._actor.close.remote(), timeout=CLOSE_SECONDS)
        ray.kill(self._actor)
        self._thread.join(CLOSE_SECONDS)

    def _watch(self) -> None:
        try:
            self._await_placement()
            while (delta := self._deltas.get()) is not None and not self._closed:
                self._follow(self._actor.collect.remote(delta))
        except MemoryError as error:  # Ray raises the actor's under the same class.
            self._tell(ServiceReply(error))
        except ray.exceptions.RayTaskError as error:
            self._tell(ServiceReply(RuntimeError(f"A worker failed:\n{error}")))
        except ray.exceptions.RayError as error:
            if self._placed or not getattr(error, "actor_init_failed", False):
                self._tell(ServiceReply(EnvCrashError(f"Its Ray actor or node was lost: {error}")))
            else:
                remedy = "Install the same versions of Python, Ray and kerasrl on every node."
                self._tell(
                    ServiceReply(EnvError(f"A Ray actor could not start. {remedy}\n{error}"))
                )

    def _await_placement(self) -> None:
        answer = self._actor.report.remote()
        warn_at: float | None = time.monotonic() + PLACEMENT_WARNING_SECONDS
        while not _is_ready(answer):
            if self._closed:
                return
            if warn_at is not None and time.monotonic() > warn_at:
                warn_at = None
                logger.warning(
                    "Ray has not started a worker within %.0f s, and the others go on without it. "
                    "If `ray status` shows no free CPU, add a node or lower --num-envs.",
                    PLACEMENT_WARNING_SECONDS,
                )
        ray.get(answer)
        # Only now, since a game that hangs as it opens may keep the actor from ever answering.
        self._placed = True
        self._actor.open.remote()

    def _follow(self, collect: Any) -> None:
        """Asks for a report now and then, until the collect has ended."""
        report = None
        while not _is_ready(collect):
            if self._closed:
                return
            if report is not None and _is_ready(report, seconds=0):
                self._tell(ray.get(report))
                report = None
            report = report or self._actor.report.remote()
        if report is not None:
            self._tell(ray.get(report))  # it may hold log records
        self._tell(pickle.loads(ray.get(collect)))


class _RayWorker:
    """The actor that runs a Service on a node of the cluster.

    Ray calls it from any of several threads. An OpenGL context or a database connection belongs
    to the thread that made it, so the game has one of its own.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._service: Service | None = None
        self._game_thread = ThreadPoolExecutor(1, "kerasrl-game")

    def open(self) -> None:
        self._game_thread.submit(self._opened)

    def collect(self, delta: Delta) -> bytes:
        parts = {
            key: ray.get(part) if isinstance(part, ray.ObjectRef) else part
            for key, part in delta.new_parts.items()
        }
        fetched = Delta(delta.request, parts)
        report = self._game_thread.submit(lambda: self._opened().collect(fetched)).result()
        # Arrays that Ray itself carries arrive read-only, and pin the object store while kept.
        return pickle.dumps(report, pickle.HIGHEST_PROTOCOL)

    def report(self) -> ServiceReply:
        return self._service.report() if self._service else ServiceReply()

    def close(self) -> None:
        if self._service:
            self._service.interrupt()
        self._game_thread.submit(self._close).result()

    def _opened(self) -> Service:
        self._service = self._service or Service(self._launch)
        return self._service

    def _close(self) -> None:
        if self._service:
            self._service.close()


def _is_ready(answer: Any, seconds: float = REPORT_SECONDS) -> bool:
    return bool(ray.wait([answer], timeout=seconds)[0])


class RayConnection:
    """Joins a Ray cluster. A connection that the user's program made is used, and left open."""

    def __init__(self, address: str) -> None:
        self._is_ours = not ray.is_initialized()
        # On the main thread, `ray.init` makes SIGTERM and Ctrl-Break exit without a save.
        self._thread = Executor("ray")
        if self._is_ours:
            self._call(lambda: _join(address))

    def close(self) -> None:
        if self._is_ours:
            self._is_ours = False
            # Ray ends the process if another thread frees one of its references during shutdown.
            gc.collect()
            self._call(ray.shutdown)
        self._thread.close()

    def _call(self, function: Callable[[], None]) -> None:
        with _keeping_sigterm():
            call = self._thread.submit(function)
            self._thread.wait()
        call.result()


def _join(address: str) -> None:
    logging.getLogger("ray._private.worker").addFilter(_is_not_about_sigterm)
    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except ray.exceptions.AuthenticationError as error:
        raise EnvError(
            f"Cannot join the Ray cluster at {address!r}: this machine's token is missing, or is "
            "not the cluster's. Copy ~/.ray/auth_token from the head node to the same place here, "
            "or set RAY_AUTH_TOKEN to what `ray get-auth-token` prints there. RAY_AUTH_TOKEN and "
            "RAY_AUTH_TOKEN_PATH outrank the file. Set RAY_AUTH_MODE=disabled if, and only if, "
            "the cluster was started with it."
        ) from error
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise EnvError(
            f"Cannot join the Ray cluster at {address!r}: {error}\nStart one with "
            "`ray get-auth-token --generate` and `ray start --head`, and give --ray-address the "
            "address that it prints."
        ) from error


def _is_not_about_sigterm(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("SIGTERM handler is not set")


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Restores our SIGTERM handler, which Ray replaces if the user imported it first."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
