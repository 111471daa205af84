"""The minibatches that a gradient step is given, and how they are picked from a table.

A minibatch is B chunks of L consecutive steps, laid flat as N = B · L rows. Without memory, L is
1. These tuples hold NumPy arrays while they are gathered, and tensors inside a compiled step.
"""

from typing import Any, NamedTuple

import attrs
import numpy as np

from kerasrl.data.trajectories import Rows, Trajectories


class Selection(NamedTuple):
    """The rows of some minibatches. Any axes before the last are kept by whatever is gathered."""

    first_rows: np.ndarray  # [..., B]
    rows: np.ndarray  # [..., N]; padding repeats a chunk's last step, so it stays finite
    next_rows: np.ndarray  # [..., N]
    valid: np.ndarray  # [..., N] float32; 0 for padding

    @staticmethod
    def of_chunks(first_rows: np.ndarray, sizes: np.ndarray, length: int) -> "Selection":
        offsets, sizes = np.arange(length), sizes[..., np.newaxis]
        flat = (*first_rows.shape[:-1], -1)
        rows = (first_rows[..., np.newaxis] + np.minimum(offsets, sizes - 1)).reshape(flat)
        valid = (offsets < sizes).astype(np.float32).reshape(flat)
        return Selection(first_rows, rows, rows + 1, valid)


class Steps(NamedTuple):
    """What a policy saw and did."""

    observations: tuple[Any, ...]  # per sensor [N, *shape], as stored
    action_masks: Any  # [N, choices] float32
    continuous_actions: Any  # [N, K]
    discrete_actions: Any  # [N, D]
    memory: Any  # [B, M], at each chunk's start
    valid: Any  # [N]

    @staticmethod
    def gather(rows: Rows, selection: Selection) -> "Steps":
        return Steps(
            observations=take_observations(rows, selection.rows),
            action_masks=rows.action_masks.take(selection.rows, 0).astype(np.float32),
            continuous_actions=rows.continuous_actions.take(selection.rows, 0),
            discrete_actions=rows.discrete_actions.take(selection.rows, 0),
            memory=rows.memory.take(selection.first_rows, 0),
            valid=selection.valid,
        )


class Transitions(NamedTuple):
    """Single steps, as a reward model sees them."""

    observations: tuple[Any, ...]  # per sensor [N, *shape]
    next_observations: tuple[Any, ...]
    continuous_actions: Any  # [N, K] float32, in the policy's units
    discrete_actions: Any  # [N, D] int32
    terminated: Any  # [N] float32; 1 where the next observation is a true end
    valid: Any  # [N] float32; 0 for padding, which must stay out of every loss

    @staticmethod
    def gather(rows: Rows, terminates: np.ndarray, selection: Selection) -> "Transitions":
        return Transitions(
            observations=take_observations(rows, selection.rows),
            next_observations=take_observations(rows, selection.next_rows),
            continuous_actions=rows.continuous_actions.take(selection.rows, 0),
            discrete_actions=rows.discrete_actions.take(selection.rows, 0),
            terminated=terminates[selection.rows].astype(np.float32),
            valid=selection.valid,
        )


def take_observations(rows: Rows, indices: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(column.take(indices, 0) for column in rows.observations)


@attrs.frozen(eq=False)
class Chunks:
    """A table's segments, each cut into runs of `length` steps and a shorter last one."""

    length: int
    first_rows: np.ndarray  # [C]
    sizes: np.ndarray  # [C]
    segments: np.ndarray  # [C] the segment that each was cut from

    @staticmethod
    def cut(trajectories: Trajectories, length: int) -> "Chunks":
        lengths = trajectories.segments.lengths
        counts = -(-lengths // length)
        segments = np.repeat(np.arange(len(lengths)), counts)
        offsets = length * (np.arange(len(segments)) - (np.cumsum(counts) - counts)[segments])
        sizes = np.minimum(length, lengths[segments] - offsets)
        return Chunks(length, trajectories.first_rows[segments] + offsets, sizes, segments)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, keep: np.ndarray) -> "Chunks":
        return Chunks(self.length, self.first_rows[keep], self.sizes[keep], self.segments[keep])

    def select(self, chunks: np.ndarray) -> Selection:
        return Selection.of_chunks(self.first_rows[chunks], self.sizes[chunks], self.length)

    def shuffle(
        self, rng: np.random.Generator, *, per_minibatch: int, epochs: int, limit: int | None = None
    ) -> np.ndarray:
        """Returns [minibatches, per_minibatch] chunk numbers, in a new order for each epoch.

        With fewer chunks than one minibatch takes, they repeat, so that its shape never changes.
        """
        count = max(1, min(len(self), limit or len(self)) // per_minibatch)
        shuffles = (rng.permutation(len(self)) for _ in range(epochs))
        return np.concatenate([np.resize(order, (count, per_minibatch)) for order in shuffles])
