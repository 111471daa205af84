"""Writes event files with chosen clocks."""

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

REWARD = "Environment/Cumulative Reward"


def write_events(folder, began, points, *, tag=REWARD, resumed_at=None):
    """`points` are steps, seconds since `began`, and values. ML-Agents marks no `resumed_at`."""
    events = [event_pb2.Event(wall_time=began, file_version="brain.Event:2")]
    if resumed_at is not None:
        mark = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        events.append(event_pb2.Event(wall_time=began, step=resumed_at + 1, session_log=mark))
    for step, seconds, value in points:
        scalars = value if isinstance(value, dict) else {tag: value}
        values = [summary_pb2.Summary.Value(tag=x, simple_value=y) for x, y in scalars.items()]
        summary = summary_pb2.Summary(value=values)
        events.append(event_pb2.Event(wall_time=began + seconds, step=step, summary=summary))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{began:010d}.host"
    with path.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path
