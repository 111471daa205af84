"""Tells a lack of memory from other failures, whichever library or process has met it."""

import contextlib
import re
import traceback
from collections.abc import Iterator

from kerasrl.errors import TrainingError, UserCodeError

_TENSORFLOW = re.compile("(OOM when|Out of memory).*")  # among many lines about the graph
_ONNXRUNTIME = re.compile("bad.alloc|Failed to allocate memory")


@contextlib.contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """Around a run. Raises TrainingError in place of whatever reported the lack."""
    try:
        yield
    except Exception as error:
        detail = describe_lack_of_memory(error)
        if detail is None:
            raise
        raise TrainingError(
            f"Memory ran out. {detail}. Lower hyperparameters.buffer_size or batch_size, run "
            "fewer environments, make the observations smaller, or close other programs."
        ) from error


def describe_lack_of_memory(error: BaseException) -> str | None:
    """One line on what could not be had. None if `error` has another cause."""
    if isinstance(error, UserCodeError) and error.__cause__:
        # Whoever asks next finds memory gone, so the user's code may not be to blame.
        detail = describe_lack_of_memory(error.__cause__)
        frames = traceback.extract_tb(error.__cause__.__traceback__)
        if detail and frames:
            return f"{detail}, at line {frames[-1].lineno} of {frames[-1].filename}"
        return detail
    text = str(error)
    if isinstance(error, MemoryError):
        return _last_line(text)
    kind = type(error)  # Known by name, since workers do not import TensorFlow.
    if kind.__name__ == "ResourceExhaustedError":
        found = _TENSORFLOW.search(text)
        return found[0].rstrip(".") if found else "TensorFlow could not allocate memory"
    if kind.__module__.startswith("onnxruntime") and _ONNXRUNTIME.search(text):
        return "onnxruntime could not allocate memory"
    return None


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".") or "An allocation failed"
