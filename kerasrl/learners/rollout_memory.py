"""Weighs PPO's buffer against the machine's memory, before it fills and while it does."""

import logging
import sys

import psutil

from kerasrl.learners.protocol import LearnerSetup
from kerasrl.machine import free_memory

logger = logging.getLogger(__name__)

RESERVE_BYTES = 300 * 10**6  # for a save and an export
LOOK_EVERY_BYTES = 50 * 10**6

_COPIES = 2  # An update joins the buffer's tables into one.
_DELIVERY_STEPS = 2048  # about the most that arrive at once
_DELIVERY_COPIES = 3  # as a worker logs them, cuts them into segments, and the critic rates them
_ESTIMATE_BYTES = 64  # A row's exchange, values, returns, advantage and places in the shuffles.


class RolloutMemory:
    """Warns at once of a buffer that will not fit."""

    def __init__(self, setup: LearnerSetup) -> None:
        behavior, actions = setup.settings, setup.policy.spec.actions
        log_prob_bytes = 4 * (actions.continuous_size + len(actions.branches))
        self._per_row = setup.replay(capacity=1).bytes_per_row + log_prob_bytes + _ESTIMATE_BYTES
        self._name, self._held = setup.name, 0
        # Each segment has one row more than it has steps.
        per_step = self._per_row * (1 + 1 / behavior.segment_length)
        size, free = behavior.hyperparameters.buffer_size, free_memory()
        steps = _COPIES * size if size < behavior.max_steps else behavior.max_steps
        needed = per_step * (steps + _DELIVERY_COPIES * min(size, _DELIVERY_STEPS))
        if needed > free:
            logger.warning(
                "For '%s', a buffer of %d steps will take %.1f GB, but only %.1f GB of memory is "
                "free. Lower its hyperparameters.buffer_size to %d or less, or make the "
                "observations smaller. Otherwise the run will be saved and end when memory runs "
                "out.",
                self._name,
                size,
                needed / 1e9,
                free / 1e9,
                _largest_buffer(0.8 * free / per_step),
            )

    def note_stored(self, rows: int) -> None:
        before, self._held = self._held, self._held + rows * self._per_row
        if self._held // LOOK_EVERY_BYTES > before // LOOK_EVERY_BYTES:
            self._require(max(LOOK_EVERY_BYTES, _DELIVERY_COPIES * (self._held - before)))

    def make_room_for_update(self) -> None:
        if self._held >= LOOK_EVERY_BYTES:
            self._require((_COPIES - 1) * self._held)
        self._held = 0

    def _require(self, more: int) -> None:
        """Linux grants memory that it lacks, and later kills the process without a word."""
        if sys.platform == "linux":
            free = free_memory() + psutil.swap_memory().free
            if more + RESERVE_BYTES > free:
                raise MemoryError(
                    f"The buffer of '{self._name}' holds {self._held / 1e9:.1f} GB and needs "
                    f"{(more + RESERVE_BYTES) / 1e9:.1f} GB more, but {free / 1e9:.1f} GB is free"
                )


def _largest_buffer(room: float) -> int:
    """With `room` for so many steps. A buffer below a delivery's size makes those smaller too."""
    large = (room - _DELIVERY_COPIES * _DELIVERY_STEPS) / _COPIES
    return int(max(1, large, room / (_COPIES + _DELIVERY_COPIES)))
