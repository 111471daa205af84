"""Weighs a replay's capacity against the machine's memory."""

import logging

import psutil

from kerasrl.learners.protocol import LearnerSetup
from kerasrl.machine import free_memory

logger = logging.getLogger(__name__)


def replay_capacity(setup: LearnerSetup, memory_share: float | None) -> int:
    """`buffer_size`, or as many steps as fit into `memory_share`. Without one, it only warns."""
    behavior = setup.settings
    wanted: int = behavior.hyperparameters.buffer_size
    # Each segment has one row more than it has steps.
    per_step = setup.replay(capacity=1).bytes_per_row * (1 + 1 / behavior.segment_length)
    steps = min(wanted, behavior.max_steps)
    if memory_share:
        # Of all memory, not of what is free, so that a resume finds the same capacity.
        room = memory_share * psutil.virtual_memory().total / setup.peers
        fitting = max(behavior.hyperparameters.batch_size, room / per_step)
        if fitting < steps:
            logger.info("The replay keeps the latest %d steps, to fit into memory.", fitting)
        return min(wanted, int(fitting))
    free = free_memory()
    if per_step * steps > free:
        logger.warning(
            "The replay will grow to %.1f GB, but only %.1f GB of memory is free. Lower "
            "hyperparameters.buffer_size to %d or less, or the run will end when memory does.",
            per_step * steps / 1e9,
            free / 1e9,
            0.8 * free / per_step,
        )
    return wanted
