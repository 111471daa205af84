"""Reads the scalars in a behavior's event files, ours or ML-Agents', as one curve for each tag."""

import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2

from kerasrl.errors import ConfigError

EVENT_FILES = "events.out.tfevents.*"
_HEADER = struct.Struct("<Q4x")  # A record's length, and a checksum of that.
_FOOTER_BYTES = 4


class Point(NamedTuple):
    """`seconds` are those of training, without the pauses before a resume."""

    step: int
    seconds: float
    value: float


def read_curves(folder: Path) -> dict[str, list[Point]]:
    """By tag, in the order of steps. A resume replaces what came after the step it went back to."""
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
    """The step from which one process's file counts, and its finite scalars."""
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
    """Up to the first torn record. TensorBoard's own loader imports TensorFlow."""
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
