"""The figures that `kerasrl demo info` shows."""

import logging

import attrs
import numpy as np

from kerasrl.demos.loading import describe_idleness, measure_variety, require_fit
from kerasrl.demos.recordings import Recording, detect_pairing, find_steps, read_recordings

logger = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class FileSummary:
    path: str
    pairing: str  # what "auto" chooses
    num_records: int
    num_done: int  # records that end an episode
    num_transitions: int
    num_left_out: int  # transitions that cannot be learned from
    reward_sum: float


@attrs.frozen(kw_only=True)
class DemoSummary:
    """The first file's names and shapes, and counts over all files."""

    behavior_name: str
    observation_names: list[str]
    observation_shapes: list[list[int]]
    continuous_size: int
    discrete_branches: list[int]
    num_records: int
    num_done: int
    num_transitions: int
    num_left_out: int
    reward_sum: float
    files: list[FileSummary]


def summarize_demonstrations(path: str) -> DemoSummary:
    """Describes a file or a folder. It decodes all that training would, file by file."""
    recordings = read_recordings(path)
    first = next(recordings)
    files, varieties = [_summarize_file(first)], [measure_variety(first)]
    for recording in recordings:
        require_fit(recording, first.spec, str(first.path))
        files.append(_summarize_file(recording))
        varieties.append(measure_variety(recording))
    if idleness := describe_idleness(path, varieties):
        logger.warning("%s", idleness)
    return DemoSummary(
        behavior_name=first.behavior_name,
        observation_names=[sensor.name for sensor in first.spec.sensors],
        observation_shapes=[list(shape) for shape in first.declared_shapes],
        continuous_size=first.spec.actions.continuous_size,
        discrete_branches=list(first.spec.actions.branches),
        num_records=sum(file.num_records for file in files),
        num_done=sum(file.num_done for file in files),
        num_transitions=sum(file.num_transitions for file in files),
        num_left_out=sum(file.num_left_out for file in files),
        reward_sum=sum(file.reward_sum for file in files),
        files=files,
    )


def _summarize_file(recording: Recording) -> FileSummary:
    pairing, rewards = detect_pairing(recording), recording.rows.rewards
    num_transitions = int((~recording.done[:-1]).sum())
    return FileSummary(
        path=str(recording.path),
        pairing=pairing,
        num_records=len(rewards),
        num_done=int(recording.done.sum()),
        num_transitions=num_transitions,
        num_left_out=num_transitions - int(find_steps(recording, pairing).sum()),
        reward_sum=float(rewards[np.isfinite(rewards)].sum(dtype=np.float64)),
    )
