"""Imports TensorFlow and Keras: quietly, on the chosen device, whatever keras.json says."""

import contextlib
import functools
import gc
import logging
import os
import platform
import re
import sys
import tempfile
import threading
from collections.abc import Iterator, Set

from kerasrl.errors import ConfigError
from kerasrl.system.internals import disable_thread_spinning
from kerasrl.system.machine import cpu_count
from kerasrl.system.windows import explaining_dll_failures

logger = logging.getLogger(__name__)

_NATIVE_LOG = re.compile(
    rb"WARNING: All log messages before absl|[IWE]\d{4} \d\d:|[\d-]{10} [\d:.]+: [IWE] "
    rb"|To enable the following instructions"
)
# TensorFlow and Keras import these wherever they are installed, for parts that kerasrl never uses.
_OPTIONAL_PACKAGES = ("IPython", "jax", "matplotlib", "pandas", "scipy", "sklearn")

_starting = threading.Lock()
_started = threading.Event()
_hidden_packages: set[str] = set()


def skip_optional_packages() -> None:
    """Has TensorFlow and Keras load without their optional packages, sooner and in less RAM.

    For a command only: in a user's own process, Keras must keep its plotting and its audio.
    """
    _hidden_packages.update(_OPTIONAL_PACKAGES)


def start_tensorflow(device: str | None = None) -> None:
    """Imports and configures TensorFlow. Only the first call has an effect.

    Args:
        device: "cpu", "cuda" or "cuda:N" ("gpu" works too). None takes a GPU if there is one.
    """
    with _starting:
        if not _started.is_set():
            gpus = import_tensorflow()
            _configure_runtime([gpus[index] for index in _choose_gpus(device, len(gpus))])
            _started.set()


@functools.cache
def import_tensorflow() -> list[object]:
    """Imports TensorFlow and Keras, and returns the GPUs found, without choosing one."""
    quiet = not logger.isEnabledFor(logging.DEBUG)
    os.environ["KERAS_BACKEND"] = "tensorflow"
    prefer_onednn()
    if quiet:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    hush = _native_logs_dropped() if quiet else contextlib.nullcontext()
    with explaining_dll_failures(), hush, _garbage_collection_paused(), _hiding(_hidden_packages):
        import keras
        import tensorflow as tf

        if quiet:
            tf.get_logger().setLevel(logging.ERROR)
            logging.getLogger("absl").setLevel(logging.ERROR)
        # Looking for GPUs loads their drivers, which is noisy too. On Windows it always warns.
        gpus = tf.config.list_physical_devices("GPU")
    if keras.backend.backend() != "tensorflow":
        raise ConfigError(
            f"Keras was already imported with its {keras.backend.backend()} backend. "
            "Set KERAS_BACKEND=tensorflow before importing it."
        )
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")
    keras.config.set_image_data_format("channels_last")
    return list(gpus)


def release_memory() -> None:
    """Frees a finished run's networks and experience. XLA's compiled code stays for good."""
    # The freeze after TensorFlow's import also caught the beginnings of the first run.
    gc.unfreeze()
    gc.collect()  # Graphs and Keras models are cycles.


def prefer_onednn() -> None:
    """Turns on oneDNN, whose convolutions are much faster. Linux does so only on newer CPUs."""
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def _choose_gpus(device: str | None, available: int) -> list[int]:
    """Returns the index of the GPU to use, or nothing for the CPU."""
    if not device:
        return [0] if available else []
    kind, _, number = device.lower().partition(":")
    if kind == "cpu":
        return []
    index = int(number) if number.isdecimal() else 0
    if kind in ("cuda", "gpu", "mps") and index < available:
        return [index]
    logger.warning(
        "There is no device %r: TensorFlow found %d GPUs. Training on the CPU. For an NVIDIA GPU, "
        "install tensorflow[and-cuda] on Linux or WSL2.",
        device,
        available,
    )
    return []


def _configure_runtime(gpus: list[object]) -> None:
    import tensorflow as tf

    try:
        tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        # Learning goes on while the game plays, so a quarter of the cores are left to the game.
        tf.config.threading.set_intra_op_parallelism_threads(cpu_count() - cpu_count() // 4)
        tf.config.threading.set_inter_op_parallelism_threads(min(cpu_count(), 2))
    except RuntimeError:
        logger.debug("TensorFlow is already running, and keeps its devices and threads.")
        return
    disable_thread_spinning()  # Or they would spin on the core that the game needs.


@contextlib.contextmanager
def _hiding(packages: Set[str]) -> Iterator[None]:
    """Makes importing `packages` fail on this thread alone, since others run meanwhile."""
    thread = threading.get_ident()

    class Refusal:
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if name in packages and threading.get_ident() == thread:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    refusal = Refusal()
    # New lists, since another thread may be going through the old one.
    sys.meta_path = [refusal, *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not refusal]


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Pauses the collector and freezes what is made: scanning an import costs half a second."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _native_logs_dropped() -> Iterator[None]:
    """Holds back file descriptor 2, then passes on all but TensorFlow's log lines.

    Its libraries write there as they load, before they read their log level. If the block fails,
    those lines may say why, and are passed on too.
    """
    try:
        original = os.dup(2)
    except OSError:  # A program without a console has nothing to hide.
        yield
        return
    with os.fdopen(original, "wb") as stderr, tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        failed = False
        try:
            yield
        except Exception:
            failed = True
            raise
        finally:
            os.dup2(original, 2)
            held.seek(0)
            stderr.writelines(line for line in held if failed or not _NATIVE_LOG.match(line))
