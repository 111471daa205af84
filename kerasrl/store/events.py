"""Writes and reads TensorBoard's event files, without TensorFlow."""

import io
import logging
import math
import os
import re
import struct
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from kerasrl.errors import ConfigError
from kerasrl.store.folder import EVENTS
from kerasrl.system.statistics import Summary
from kerasrl.system.tensorboard import advise_on

logger = logging.getLogger(__name__)

EVENT_FILES = f"{EVENTS}*"

_HEADER = struct.Struct("<Q4x")  # A record's length, and a checksum of that.
_FOOTER_BYTES = 4
_FILE_NAME = re.compile(re.escape(EVENTS) + r"(\d+)")
_HISTOGRAM_BUCKETS = 30
_MAX_WAITING_BYTES = 16 * 2**20


class TensorBoardWriter:
    """Writes one behavior's curves. What a full disk refuses is written once there is room.

    TensorBoard's EventFileWriter ends for good at one failed write, and imports TensorFlow.
    """

    def __init__(self, folder: Path, *, hyperparameters: str, resumed_step: int | None) -> None:
        self._path = folder / f"{EVENTS}{_next_timestamp(folder)}.kerasrl"
        self._written_bytes = 0
        self._waiting = io.BytesIO()
        self._is_failing = False
        self._add(0, file_version="brain.Event:2")
        # At this mark TensorBoard forgets what earlier files hold from its step on.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._add(0 if resumed_step is None else resumed_step + 1, session_log=restart)
        # Indented, it is a code block, and so shown as it is and not as Markdown.
        text = _encodable(textwrap.indent(hyperparameters, "    "))
        self._add(resumed_step or 0, summary=text_pb("Hyperparameters", text))
        self._flush()
        advise_on(folder)

    def write(self, summary: Summary) -> None:
        values = [
            summary_pb2.Summary.Value(tag=_encodable(tag), simple_value=value)
            for tag, value in summary.scalars.items()
        ]
        values += [_histogram(f"{tag}_hist", sample) for tag, sample in summary.histograms.items()]
        if values and self._waiting.tell() < _MAX_WAITING_BYTES:
            self._add(summary.step, summary=summary_pb2.Summary(value=values))
        self._flush()

    def close(self) -> None:
        self._flush()

    def _add(self, step: int, **content: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), step=step, **content)
        RecordWriter(self._waiting).write(event.SerializeToString())

    def _flush(self) -> None:
        records = self._waiting.getvalue()
        if not records:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                # A failed write may have got part of the way. Going on from exactly there
                # completes its last record, so no reader ever meets a torn one.
                file.write(records[max(0, file.tell() - self._written_bytes) :])
                file.flush()
                os.fsync(file.fileno())
                self._written_bytes = file.tell()
        except OSError as error:
            if not self._is_failing:
                logger.warning(
                    "Could not write %s: %s. Its summaries wait until that works again.",
                    self._path,
                    error.strerror or error,
                )
            self._is_failing = True
        else:
            self._waiting = io.BytesIO()
            self._is_failing = False


def _next_timestamp(folder: Path) -> int:
    """Returns a time later than any file's, since TensorBoard reads files in the order of names."""
    matches = (_FILE_NAME.match(path.name) for path in folder.glob(EVENT_FILES))
    return max([int(time.time()), *(int(match[1]) + 1 for match in matches if match)])


def _histogram(tag: str, sample: np.ndarray) -> summary_pb2.Summary.Value:
    """Returns a histogram as ML-Agents writes it. TensorBoard's `histogram_pb` writes a tensor."""
    sample = np.asarray(sample, np.float64)
    value = summary_pb2.Summary.Value(tag=_encodable(tag))
    if sample.size:
        # np.histogram refuses values that lie too close together for its buckets.
        limits = np.unique(np.linspace(sample.min(), sample.max(), _HISTOGRAM_BUCKETS + 1)[1:])
        histogram = value.histo
        histogram.min, histogram.max, histogram.num = sample.min(), sample.max(), sample.size
        histogram.sum, histogram.sum_squares = sample.sum(), np.square(sample).sum()
        histogram.bucket_limit.extend(limits)
        histogram.bucket.extend(np.bincount(np.searchsorted(limits, sample)).tolist())
    return value


def _encodable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


class Point(NamedTuple):
    """A point of a curve. `seconds` count training only, without the pauses before a resume."""

    step: int
    seconds: float
    value: float


def read_curves(folder: Path) -> dict[str, list[Point]]:
    """Returns each tag's points by step. A resume replaces those after the step it went back to."""
    points: dict[tuple[str, int], Point] = {}
    for path in sorted(folder.glob(EVENT_FILES)):
        first_step, added = _read_file(path)
        points = {key: point for key, point in points.items() if point.step < first_step}
        before = max((point.seconds for point in points.values()), default=0.0)
        for tag, (step, seconds, value) in added:
            points[tag, step] = Point(step, before + seconds, value)
    curves: dict[str, list[Point]] = {}
    for (tag, _), point in sorted(points.items()):
        curves.setdefault(tag, []).append(point)
    return curves


def _read_file(path: Path) -> tuple[float, list[tuple[str, Point]]]:
    """Returns the step from which one process's file counts, and its finite scalars."""
    began, mark, points = None, None, []
    for event in _events(path):
        began = event.wall_time if began is None else began
        if event.session_log.status == event_pb2.SessionLog.START:
            mark = event.step
        points += [
            (value.tag, Point(event.step, event.wall_time - began, value.simple_value))
            for value in event.summary.value
            if value.HasField("simple_value") and math.isfinite(value.simple_value)
        ]
    if mark is None:  # ML-Agents does not mark where it resumed.
        return min((point.step for _, point in points), default=math.inf), points
    return mark, points


def _events(path: Path) -> Iterator[event_pb2.Event]:
    """Yields events up to the first torn record. TensorBoard's own loader imports TensorFlow."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                (length,) = _HEADER.unpack(header)
                if file.tell() + length + _FOOTER_BYTES > size:
                    return
                yield event_pb2.Event.FromString(file.read(length + _FOOTER_BYTES)[:length])
    except DecodeError:
        return
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be read: {error.strerror or error}. Put that right, or move it away."
        ) from None
