"""Makes a learner's replay, no larger than the memory that this process may use."""

import logging

import psutil

from kerasrl.experience.replay import Replay
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.machine import free_memory, memory_limits

logger = logging.getLogger(__name__)

MOST_MEMORY = 0.75
"""The share of the memory up to which a `buffer_size` is obeyed."""

_SHARE_OF_FREE = 0.6  # under a limit. Compiling, saving and exporting have yet to take theirs.
_SHORT_SEGMENTS = 1.1  # An episode's last segment is short, and has a final row too.


def sized_replay(setup: LearnerSetup, memory_share: float = MOST_MEMORY) -> Replay:
    """Returns a replay of `buffer_size` steps, or of as many as fit into `memory_share`."""
    behavior, policy = setup.settings, setup.policy
    settings, bytes_per_row = behavior.hyperparameters, setup.replay(capacity=1).bytes_per_row
    # Of the machine's whole memory, since what other programs take at the moment can give way.
    rooms = [memory_share * psutil.virtual_memory().total]
    rooms += [min(memory_share * x.total, _SHARE_OF_FREE * x.free) for x in memory_limits()]
    max_rows = max(int(min(rooms) / setup.peers / bytes_per_row), 2 * settings.batch_size)

    rows_per_step = 1 + 1 / behavior.segment_length  # Each segment has a final row.
    rows = min(settings.buffer_size, behavior.max_steps) * rows_per_step
    if max_rows < rows:
        logger.log(
            logging.WARNING if memory_share == MOST_MEMORY else logging.INFO,
            "The replay of '%s' keeps about the latest %d steps, to fit into %.1f GB of memory.",
            setup.name,
            max_rows / rows_per_step,
            max_rows * bytes_per_row / 1e9,
        )
    needed, free = min(rows, max_rows) * bytes_per_row, free_memory() / setup.peers
    if needed > free:
        logger.warning(
            "The replay of '%s' will grow to %.1f GB, but only %.1f GB of memory is free for it. "
            "Close other programs, or lower hyperparameters.buffer_size to %d or less.",
            setup.name,
            needed / 1e9,
            free / 1e9,
            0.8 * free / bytes_per_row / rows_per_step,
        )
    replay = Replay(
        policy.spec,
        capacity=settings.buffer_size,
        memory_size=policy.memory_size,
        length=setup.sequence_length,
        max_rows=max_rows,
    )
    replay.ring.reserve(min(int(rows * _SHORT_SEGMENTS), max_rows))
    return replay
