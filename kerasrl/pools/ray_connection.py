"""Joins a Ray cluster and leaves it, without letting Ray take over this process's signals."""

import contextlib
import gc
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from kerasrl.errors import ConfigError, EnvError

# Ray's native handler takes SIGTERM for a crash. The setting is read as Ray is imported.
os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")

try:
    import ray
except ModuleNotFoundError as missing:
    raise ConfigError("--ray-address needs Ray. Run: pip install ray") from missing

__all__ = ["RayConnection", "ray"]

_WAIT_SECONDS = 0.1  # Windows delivers Ctrl-C only between waits.


class RayConnection:
    """A connection that the user's program made is used, and kept."""

    def __init__(self, address: str) -> None:
        self._is_ours = not ray.is_initialized()
        # On the main thread, `ray.init` makes SIGTERM and Ctrl-Break exit without a save.
        self._thread = ThreadPoolExecutor(1, "kerasrl-ray")
        if self._is_ours:
            self._call(lambda: _join(address))

    def close(self) -> None:
        if self._is_ours:
            self._is_ours = False
            # Ray ends the process if another thread frees one of its references during shutdown.
            gc.collect()
            self._call(ray.shutdown)
        self._thread.shutdown()

    def _call(self, function: Callable[[], None]) -> None:
        with _keeping_sigterm():
            call = self._thread.submit(function)
            while wait([call], _WAIT_SECONDS).not_done:
                pass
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
    """If the user's program imported Ray first, its native handler still comes and goes."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
